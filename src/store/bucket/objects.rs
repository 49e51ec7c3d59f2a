//! The few things that Nagi asks of S3 or GCS, each with a time limit.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    ClientConfigKey, Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    path::Path,
    prefix::PrefixStore,
};

use crate::{
    model::{Bucket, Cloud, text::one_line},
    store::StateError,
};

const TIME_TO_ANSWER: Duration = Duration::from_secs(8);
const SLOWEST_BYTES_A_SECOND: u64 = 100_000;
const TIME_TO_TRANSFER: &str = "10m";

#[derive(Clone)]
pub struct Objects {
    pub(super) store: Arc<dyn ObjectStore>,
    /// As in `s3://bucket/prefix`.
    pub(super) name: String,
    /// It is not the vendor's own service, so its conditional writes need a test.
    pub(super) is_stand_in: bool,
}

fn time_for(bytes: u64) -> Duration {
    TIME_TO_ANSWER + Duration::from_secs(bytes / SLOWEST_BYTES_A_SECOND)
}

impl Objects {
    /// Makes no request.
    pub fn connect(bucket: &Bucket) -> Result<Self, StateError> {
        // The callers try again themselves, and a lease must hear of a failure early.
        let retry = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(3), ..RetryConfig::default() };
        let endpoint = bucket.endpoint.as_deref().map(|endpoint| endpoint.trim_end_matches('/'));
        let is_plain = endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"));
        let options = [(ClientConfigKey::Timeout, TIME_TO_TRANSFER)];
        let options = options.into_iter().chain(is_plain.then_some((ClientConfigKey::AllowHttp, "true")));
        let prefix = Path::from(bucket.prefix.as_str());
        let mut is_stand_in = false;
        let store = match bucket.cloud {
            Cloud::S3 => {
                let given =
                    [(AmazonS3ConfigKey::S3Endpoint, endpoint), (AmazonS3ConfigKey::Region, bucket.region.as_deref())];
                let given = given.into_iter().filter_map(|(key, value)| Some((key, value?)));
                let all = given.chain(options.map(|(key, value)| (AmazonS3ConfigKey::Client(key), value)));
                let builder =
                    all.fold(AmazonS3Builder::from_env(), |builder, (key, value)| builder.with_config(key, value));
                is_stand_in = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint]
                    .iter()
                    .any(|key| builder.get_config_value(key).is_some());
                let built = builder.with_bucket_name(&bucket.name).with_retry(retry).build();
                built.map(|store| Arc::new(PrefixStore::new(store, prefix)) as Arc<dyn ObjectStore>)
            }
            Cloud::Gcs => {
                // Batches go to a second API, which a private endpoint may not offer, and single deletes are free.
                let given = [(GoogleConfigKey::DisableBulkDelete, "true")]
                    .into_iter()
                    .chain(endpoint.map(|endpoint| (GoogleConfigKey::BaseUrl, endpoint)));
                let all = given.chain(options.map(|(key, value)| (GoogleConfigKey::Client(key), value)));
                let builder = all.fold(GoogleCloudStorageBuilder::from_env(), |builder, (key, value)| {
                    builder.with_config(key, value)
                });
                let built = builder.with_bucket_name(&bucket.name).with_retry(retry).build();
                built.map(|store| Arc::new(PrefixStore::new(store, prefix)) as Arc<dyn ObjectStore>)
            }
        };
        let name = bucket.to_string();
        let store = store.map_err(|error| StateError::Unfit { bucket: name.clone(), problem: describe(&error) })?;
        Ok(Self { store, name, is_stand_in })
    }

    pub(super) fn unreachable(&self, problem: impl ToString) -> StateError {
        StateError::Unreachable { bucket: self.name.clone(), problem: problem.to_string() }
    }

    pub(super) fn failed(&self, error: Error) -> StateError {
        self.unreachable(describe(&error))
    }

    async fn within<T>(&self, limit: Duration, request: impl Future<Output = T>) -> Result<T, StateError> {
        let late = |_| self.unreachable(format!("it did not answer in {}s", limit.as_secs()));
        tokio::time::timeout(limit, request).await.map_err(late)
    }

    pub(super) async fn open(&self, path: &Path) -> Result<Option<object_store::GetResult>, StateError> {
        match self.within(TIME_TO_ANSWER, self.store.get(path)).await? {
            Err(Error::NotFound { .. }) => Ok(None),
            found => found.map(Some).map_err(|error| self.failed(error)),
        }
    }

    pub(super) async fn get(&self, path: &Path) -> Result<Option<Vec<u8>>, StateError> {
        let Some(found) = self.open(path).await? else { return Ok(None) };
        let bytes = self.within(time_for(found.meta.size), found.bytes()).await?;
        Ok(Some(bytes.map_err(|error| self.failed(error))?.into()))
    }

    /// False if `mode` kept it from being written.
    pub(super) async fn put(&self, path: &Path, content: PutPayload, mode: PutMode) -> Result<bool, StateError> {
        let limit = time_for(content.content_length() as u64);
        match self.within(limit, self.store.put_opts(path, content, mode.into())).await? {
            Ok(_) => Ok(true),
            Err(Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(self.failed(error)),
        }
    }

    /// Sorted by name, from the first after `after`.
    pub(super) async fn list(&self, folder: &Path, after: Option<&Path>) -> Result<Vec<ObjectMeta>, StateError> {
        let mut listing = match after {
            Some(after) => self.store.list_with_offset(Some(folder), after),
            None => self.store.list(Some(folder)),
        };
        let mut found = Vec::new();
        while let Some(next) = self.within(TIME_TO_ANSWER, listing.next()).await? {
            found.push(next.map_err(|error| self.failed(error))?);
        }
        found.sort_unstable_by(|a, b| a.location.cmp(&b.location));
        Ok(found)
    }

    pub(super) async fn delete(&self, paths: Vec<Path>) -> Result<(), StateError> {
        let deleted = self.store.delete_stream(stream::iter(paths).map(Ok).boxed());
        // Another replica may be tidying up too.
        let failures = deleted.filter(|result| std::future::ready(!matches!(result, Err(Error::NotFound { .. }))));
        failures.try_for_each(|_| std::future::ready(Ok(()))).await.map_err(|error| self.failed(error))
    }
}

/// Only the code and the message of an answer, since the rest of it can repeat a token.
fn describe(error: &Error) -> String {
    let whole = error.to_string();
    let part = |tag: &str| Some(whole.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0);
    match part("Code") {
        Some(code) => one_line(&format!("{code}: {}", part("Message").unwrap_or_default()), 300),
        None => one_line(&crate::net::root_cause(error), 300),
    }
}
