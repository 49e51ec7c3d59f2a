backend: {type: s3, bucket: example-nagi-state, prefix: shop, region: eu-west-1}
lockTtlSeconds: 30
# The pod's own grace period in manifests.yaml is 60 s longer, for ending steps, saving and handing over.
terminationGracePeriodSeconds: 120
