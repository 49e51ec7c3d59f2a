//! `backend` in `nagi.yaml`.

use crate::{
    compile::{diagnostic::Problems, values::At},
    model::{Bucket, Cloud},
};

pub struct Kind(Option<Cloud>);

words!(Kind, "backend type" { "local" => Kind(None), "s3" => Kind(Some(Cloud::S3)), "gcs" => Kind(Some(Cloud::Gcs)), });

mappings! {
    pub struct BackendSpec {
        "type" kind: Option<At<Kind>>,
        /// Its name alone.
        "bucket" bucket: Option<At<String>>,
        /// The folder in the bucket. Each project needs its own.
        "prefix" prefix: Option<At<String>>,
        /// For S3. The default is AWS_REGION.
        "region" region: Option<At<String>>,
        /// For a service other than AWS or Google that speaks the same protocol.
        "endpoint" endpoint: Option<At<String>>,
    }
}

impl BackendSpec {
    /// `None` for a local backend.
    pub fn into_bucket(self, problems: &mut Problems) -> Option<Bucket> {
        let Self { kind, bucket, prefix, region, endpoint } = self;
        let Some((cloud, span)) = kind.and_then(|kind| Some((kind.value.0?, kind.span))) else {
            let stray = [bucket, prefix, region, endpoint].into_iter().flatten().next()?;
            problems.at(stray.span, "a local backend has no bucket").hint("add `type: s3` or `type: gcs`");
            return None;
        };
        let mut refuse = |value: &Option<At<String>>, is_sound: fn(&str) -> bool, message: &str, hint: &str| {
            if let Some(value) = value.as_ref().filter(|value| !is_sound(value)) {
                problems.at(value.span, message).hint(hint);
            }
        };
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        refuse(&bucket, is_name, "this is not the name of a bucket", "give the name alone, and the folder as `prefix`");
        refuse(&region, is_name, "this is not the name of a region", "regions are like `eu-west-1`");
        let is_literal = |prefix: &str| !prefix.contains("${");
        refuse(&prefix, is_literal, "variables are not read in `backend`", "write the folder itself");
        let is_url = |text: &str| {
            url::Url::parse(text).is_ok_and(|url| ["http", "https"].contains(&url.scheme()) && url.password().is_none())
        };
        refuse(
            &endpoint,
            is_url,
            "this is not an endpoint",
            "write a URL with no password, as in `https://s3.example.com`",
        );
        if cloud == Cloud::Gcs {
            refuse(&region, |_| false, "a GCS bucket is found without a region", "remove `region`");
        }
        let Some(name) = bucket else {
            problems.at(span, "`bucket` is missing").hint("add `bucket:` beside this key");
            return None;
        };
        let (region, endpoint) = (region.map(|it| it.value), endpoint.map(|it| it.value));
        let prefix = prefix.map(|it| it.trim_matches('/').to_owned()).unwrap_or_default();
        Some(Bucket { cloud, name: name.value, prefix, region, endpoint })
    }
}
