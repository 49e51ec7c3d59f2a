//! A bucket for a test: on the S3 server of `.ci/servers`, or on a mock of GCS, behind a link that can be cut.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    body::Bytes,
    extract::{DefaultBodyLimit, Query},
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Runtime,
    sync::watch,
};

use super::{Project, with};

const S3_SERVER: &str = "127.0.0.1:9039";

pub struct Bucket {
    kind: &'static str,
    name: String,
    server: SocketAddr,
    pub link: Link,
    pub mock: Arc<Mutex<Gcs>>,
    runtime: Runtime,
}

/// A relay to the server.
pub struct Link {
    address: SocketAddr,
    is_up: watch::Sender<bool>,
}

impl Link {
    fn to(server: SocketAddr, runtime: &Runtime) -> Self {
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let link = Self { address: listener.local_addr().unwrap(), is_up: watch::Sender::new(true) };
        let is_up = link.is_up.subscribe();
        runtime.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let mut is_up = is_up.clone();
                tokio::spawn(async move {
                    let relay = async {
                        let mut server = TcpStream::connect(server).await?;
                        server.set_nodelay(true).and(client.set_nodelay(true))?;
                        tokio::io::copy_bidirectional(&mut client, &mut server).await
                    };
                    tokio::select! {
                        biased;
                        _ = is_up.wait_for(|is_up| !is_up) => {}
                        _ = relay => {}
                    }
                });
            }
        });
        link
    }

    pub fn set_up(&self, is_up: bool) {
        self.is_up.send_replace(is_up);
    }
}

impl Bucket {
    pub fn s3() -> Self {
        let bucket = Self::on("s3", runtime(), S3_SERVER.parse().unwrap(), Arc::default());
        bucket.request(Method::PUT, "", "");
        bucket
    }

    pub fn gcs() -> Self {
        let (runtime, mock) = (runtime(), Arc::<Mutex<Gcs>>::default());
        let (listener, objects) = (runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap(), mock.clone());
        let server = listener.local_addr().unwrap();
        let handle = move |method, uri, Query(query), headers, body| async move {
            objects.lock().unwrap().answer(method, uri, query, headers, body)
        };
        let router = axum::Router::new().fallback(handle).layer(DefaultBodyLimit::disable());
        runtime.spawn(async { axum::serve(listener, router).await });
        Self::on("gcs", runtime, server, mock)
    }

    fn on(kind: &'static str, runtime: Runtime, server: SocketAddr, mock: Arc<Mutex<Gcs>>) -> Self {
        let name = format!("b{}", uuid::Uuid::now_v7().simple());
        Self { kind, name, server, link: Link::to(server, &runtime), mock, runtime }
    }

    pub fn another_link(&self) -> Link {
        Link::to(self.server, &self.runtime)
    }

    /// Gives the project fake credentials, and a state folder in each machine's home.
    pub fn attach(&self, project: &mut Project, settings: Value) {
        self.attach_by(&self.link, project, settings);
    }

    pub fn attach_by(&self, link: &Link, project: &mut Project, settings: Value) {
        let key = json!({"disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": ""});
        project.set_env("GOOGLE_SERVICE_ACCOUNT_KEY", key);
        project.set_env("AWS_ACCESS_KEY_ID", "fake-key");
        project.set_env("AWS_SECRET_ACCESS_KEY", "fake-bucket-secret");
        project.set_env("AWS_EC2_METADATA_DISABLED", true);
        let endpoint = format!("http://{}", link.address);
        let backend = json!({"type": self.kind, "bucket": self.name, "prefix": "team/shop", "endpoint": endpoint});
        project.configure(with(json!({"backend": backend, "stateDir": "~/.nagi", "lockTtlSeconds": 3}), settings));
    }

    pub fn put(&self, path: &str, content: &str) {
        self.request(Method::PUT, &format!("/team/shop/{path}"), content);
    }

    /// The keys under the project's prefix.
    pub fn keys(&self) -> Vec<String> {
        let listing = self.request(Method::GET, "?list-type=2", "");
        listing.split("<Key>team/shop/").skip(1).map(|rest| rest.split('<').next().unwrap().to_owned()).collect()
    }

    fn request(&self, method: Method, path: &str, body: &str) -> String {
        let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        let request = client.request(method, format!("http://{}/{}{path}", self.server, self.name));
        let signed =
            "AWS4-HMAC-SHA256 Credential=fake-key/20200101/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=0";
        let request = request.header("authorization", signed).header("content-type", "application/octet-stream");
        request.body(body.to_owned()).send().unwrap().error_for_status().unwrap().text().unwrap()
    }
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

/// The part of GCS's XML API that Nagi uses.
#[derive(Default)]
pub struct Gcs {
    objects: BTreeMap<String, (Bytes, Timestamp, Instant)>,
    pub reads: usize,
    pub writes: usize,
    /// Objects that were written twice within a second, which GCS refuses.
    pub throttled: Vec<String>,
}

impl Gcs {
    fn answer(
        &mut self,
        method: Method,
        uri: Uri,
        query: HashMap<String, String>,
        headers: HeaderMap,
        body: Bytes,
    ) -> Response {
        let path = url::form_urlencoded::parse(uri.path().as_bytes()).next().unwrap().0;
        let key = path[1..].split_once('/').map_or("", |(_, key)| key).to_owned();
        *(if method == Method::GET { &mut self.reads } else { &mut self.writes }) += 1;
        let stamp = [("etag", "\"1\""), ("x-goog-generation", "1")];
        let must_be_new = headers.get("x-goog-if-generation-match").is_some_and(|generation| generation == "0");
        match (method, self.objects.get(&key)) {
            (Method::GET, _) if key.is_empty() => {
                let asked = |name: &str| query.get(name).map_or("", String::as_str);
                let is_wanted = |key: &str| key.starts_with(asked("prefix")) && key > asked("start-after");
                let listed = self.objects.iter().filter(|(key, _)| is_wanted(key)).map(|(key, (bytes, at, _))| {
                    format!(
                        "<Contents><Key>{key}</Key><Size>{}</Size><LastModified>{at}</LastModified></Contents>",
                        bytes.len()
                    )
                });
                format!("<ListBucketResult>{}</ListBucketResult>", listed.collect::<String>()).into_response()
            }
            (Method::GET, Some((bytes, at, _))) => {
                let modified = at.strftime("%a, %d %b %Y %T GMT").to_string();
                (stamp, [("last-modified", modified)], bytes.clone()).into_response()
            }
            (Method::PUT, Some(_)) if must_be_new => StatusCode::PRECONDITION_FAILED.into_response(),
            (Method::PUT, Some((.., written))) if written.elapsed() < Duration::from_secs(1) => {
                self.throttled.push(key);
                StatusCode::TOO_MANY_REQUESTS.into_response()
            }
            (Method::PUT, _) => {
                self.objects.insert(key, (body, Timestamp::now(), Instant::now()));
                stamp.into_response()
            }
            (Method::DELETE, Some(_)) => {
                self.objects.remove(&key);
                StatusCode::NO_CONTENT.into_response()
            }
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    }
}
