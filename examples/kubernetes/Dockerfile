# From the root of the repository: docker build -f examples/kubernetes/Dockerfile -t registry.example.com/nagi-shop:1 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY src src
COPY benches benches
COPY tests tests
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
# tini reaps whatever a command leaves behind. Add the programs that your Command steps and checks run.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tini && rm -rf /var/lib/apt/lists/*
COPY --from=build /usr/local/bin/nagi /usr/local/bin/
WORKDIR /project
COPY examples/kubernetes/nagi.yaml ./
COPY examples/kubernetes/resources resources
USER 65532:65532
ENTRYPOINT ["tini", "--", "nagi"]
CMD ["serve", "--listen", "0.0.0.0:8080", "--log-format", "json"]
