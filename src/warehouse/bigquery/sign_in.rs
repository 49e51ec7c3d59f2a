//! Google credentials: a key file, or Application Default Credentials.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use google_cloud_auth::credentials::{
    self, CacheableResource, Credentials, external_account, external_account_authorized_user, impersonated,
    user_account,
};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tokio::sync::Mutex;

use crate::{
    net::root_cause,
    warehouse::{Failure, rest::Rest},
};

/// Drive is for tables that are backed by a spreadsheet.
const SCOPES: [&str; 2] = ["https://www.googleapis.com/auth/cloud-platform", "https://www.googleapis.com/auth/drive"];
const RENEW_EARLY: Duration = Duration::from_secs(300);

pub enum SignIn {
    /// The library would send a self-signed token, which Google's own BigQuery clients avoid.
    /// So that token is exchanged for an access token, which is kept until it is nearly over.
    ServiceAccount(Key, Mutex<Option<(String, Instant)>>),
    /// The library caches the token and renews it.
    Other(Credentials),
}

#[derive(Deserialize)]
pub struct Key {
    client_email: String,
    private_key: String,
    private_key_id: Option<String>,
    token_uri: Option<String>,
}

fn cannot(reason: impl std::fmt::Display) -> Failure {
    Failure::Other(format!("cannot sign in to Google: {reason}"))
}

impl SignIn {
    /// Without a file, it looks where Google's own tools do.
    pub fn load(file: Option<&Path>) -> Result<Self, Failure> {
        let Some(file) = file else {
            let found = credentials::Builder::default().with_scopes(SCOPES.into_iter().take(1)).build();
            return found.map(Self::Other).map_err(|error| cannot(root_cause(&error)));
        };
        let bytes = std::fs::read(file).map_err(|error| cannot(format!("{}: {error}", file.display())))?;
        let key: Json =
            serde_json::from_slice(&bytes).map_err(|_| cannot(format!("{} is not JSON", file.display())))?;
        // The libraries' own messages may quote a value from the file.
        let incomplete = || cannot(format!("{} lacks a field that its type needs", file.display()));
        let built = match key["type"].as_str() {
            Some("service_account") => {
                return Ok(Self::ServiceAccount(
                    serde_json::from_value(key).map_err(|_| incomplete())?,
                    Mutex::default(),
                ));
            }
            Some("authorized_user") => user_account::Builder::new(key).build(),
            Some("impersonated_service_account") => impersonated::Builder::new(key).with_scopes(SCOPES).build(),
            Some("external_account") => external_account::Builder::new(key).with_scopes(SCOPES).build(),
            Some("external_account_authorized_user") => external_account_authorized_user::Builder::new(key).build(),
            _ => return Err(cannot(format!("{} has no `type` that Google issues", file.display()))),
        };
        built.map(Self::Other).map_err(|_| incomplete())
    }

    pub async fn sign(&self, request: RequestBuilder, rest: &Rest) -> Result<RequestBuilder, Failure> {
        match self {
            Self::ServiceAccount(key, cached) => {
                let mut cached = cached.lock().await;
                let (token, _) = match cached.take().filter(|(_, renewal)| Instant::now() < *renewal) {
                    Some(current) => cached.insert(current),
                    None => cached.insert(key.exchange(rest).await?),
                };
                Ok(request.bearer_auth(token))
            }
            Self::Other(credentials) => match credentials.headers(Default::default()).await {
                Ok(CacheableResource::New { data, .. }) => Ok(request.headers(data)),
                Ok(CacheableResource::NotModified) => Err(cannot("no token was given")),
                Err(error) => Err(cannot(root_cause(&error))),
            },
        }
    }
}

impl Key {
    /// An access token, and when to get the next.
    async fn exchange(&self, rest: &Rest) -> Result<(String, Instant), Failure> {
        let (url, now) = (
            self.token_uri.as_deref().unwrap_or("https://oauth2.googleapis.com/token"),
            jiff::Timestamp::now().as_second(),
        );
        let claims =
            json!({"iss": self.client_email, "scope": SCOPES.join(" "), "aud": url, "iat": now, "exp": now + 3_600});
        let mut header = Header::new(Algorithm::RS256);
        header.kid = self.private_key_id.clone();
        let assertion = EncodingKey::from_rsa_pem(self.private_key.as_bytes())
            .and_then(|key| jsonwebtoken::encode(&header, &claims, &key));
        let assertion = assertion.map_err(|_| cannot("its `private_key` is not an RSA key"))?;
        let form = [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)];
        let reply = rest
            .send(|| std::future::ready(Ok(rest.client.post(url).form(&form))), |reply| reply.status.is_server_error())
            .await?;
        let life = Duration::from_secs(reply.body["expires_in"].as_u64().unwrap_or(0).min(3_600));
        match (reply.body["access_token"].as_str(), reply.body["error_description"].as_str()) {
            (Some(token), _) => Ok((token.to_owned(), Instant::now() + life.saturating_sub(RENEW_EARLY))),
            (None, reason) => Err(cannot(reason.unwrap_or(reply.status.as_str()))),
        }
    }
}
