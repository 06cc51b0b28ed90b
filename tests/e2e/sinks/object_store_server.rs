//! A client of MinIO that shares no code with the writer, and a tap in front of MinIO that counts
//! requests, stalls them, takes a storage class that MinIO lacks, or answers as Google documents for GCS.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use hmac::{Hmac, KeyInit, Mac};
use purser_tests::*;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use super::BTreeMap;

pub const STORAGE_CLASS: &str = "x-amz-storage-class";

/// A request or an answer.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub line: String,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Message {
    fn new(line: &str, headers: &[(&str, &str)], body: &[u8]) -> Self {
        let headers = headers.iter().map(|(name, value)| ((*name).into(), (*value).into()));
        Self { line: line.into(), headers: headers.collect(), body: body.into() }
    }

    fn word(&self, n: usize) -> &str {
        self.line.split(' ').nth(n).unwrap()
    }

    async fn read(stream: &mut TcpStream, is_answer: bool) -> std::io::Result<Self> {
        let (mut reader, mut message) = (BufReader::new(stream), Self::default());
        let mut lines = (&mut reader).lines();
        message.line = lines.next_line().await?.ok_or(std::io::ErrorKind::UnexpectedEof)?;
        while let Some((name, value)) = lines.next_line().await?.unwrap_or_default().split_once(':')
        {
            message.headers.insert(name.to_lowercase(), value.trim().into());
        }
        let length = message.headers.get("content-length").map_or(0, |it| it.parse().unwrap());
        let length = if is_answer { u64::MAX } else { length };
        reader.take(length).read_to_end(&mut message.body).await?;
        Ok(message)
    }

    async fn write(&self, stream: &mut TcpStream) -> std::io::Result<()> {
        let headers = String::from_iter(self.headers.iter().map(|(k, v)| format!("{k}: {v}\r\n")));
        let head = format!("{}\r\n{headers}\r\n", self.line);
        stream.write_all(&[head.as_bytes(), &self.body].concat()).await
    }

    /// In HTTP/1.0 the answer is not chunked, and ends where the connection does.
    async fn send(mut self, to: SocketAddr) -> std::io::Result<Self> {
        self.line = format!("{} {} HTTP/1.0", self.word(0), self.word(1));
        let mut stream = TcpStream::connect(to).await?;
        self.write(&mut stream).await?;
        Self::read(&mut stream, true).await
    }
}

#[derive(Clone)]
pub struct Bucket {
    address: SocketAddr,
    keys: [String; 2],
}

impl Bucket {
    pub fn of(minio: &Minio) -> Self {
        let keys = [minio.access_key(), minio.secret_key()].map(Into::into);
        Self { address: minio.address(), keys }
    }

    /// A V4 `Authorization` over the host, the content type and the vendor's headers.
    fn signature(&self, request: &Message, [vendor, prefix, scope]: [&str; 3]) -> String {
        let header = |name: &str| request.headers[&format!("{prefix}{name}")].as_str();
        let mut signed = request.headers.clone();
        signed.retain(|it, _| it == "host" || it == "content-type" || it.starts_with(prefix));
        let names = Vec::from_iter(signed.keys().cloned()).join(";");
        let lines = String::from_iter(signed.iter().map(|(name, it)| format!("{name}:{it}\n")));
        let (path, query) = request.word(1).split_once('?').unwrap_or((request.word(1), ""));
        let canonical =
            [request.word(0), path, query, &lines, &names, header("content-sha256")].join("\n");
        let scope = format!("{}/{scope}", header("date").split('T').next().unwrap());
        let digest = hex::encode(Sha256::digest(canonical));
        let text = format!("{vendor}-HMAC-SHA256\n{}\n{scope}\n{digest}", header("date"));
        let [id, secret] = &self.keys;
        let steps = scope.split('/').chain([text.as_str()]);
        let signature = steps.fold(format!("{vendor}{secret}").into_bytes(), |key, step| {
            let mac = Hmac::<Sha256>::new_from_slice(&key).unwrap();
            mac.chain_update(step).finalize().into_bytes().to_vec()
        });
        let signature = hex::encode(signature);
        format!(
            "{vendor}-HMAC-SHA256 Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}"
        )
    }

    async fn send(&self, request: Message) -> Message {
        self.try_send(request).await.must()
    }

    async fn try_send(&self, mut request: Message) -> anyhow::Result<Message> {
        let added = [
            ("host", self.address.to_string()),
            ("content-length", request.body.len().to_string()),
            ("x-amz-date", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string()),
            ("x-amz-content-sha256", "UNSIGNED-PAYLOAD".into()),
        ];
        request.headers.extend(added.map(|(name, value)| (name.into(), value)));
        let signature = self.signature(&request, ["AWS4", "x-amz-", "us-east-1/s3/aws4_request"]);
        request.headers.insert("authorization".into(), signature);
        let answer = request.send(self.address).await?;
        ensure!(answer.word(1).starts_with('2'), "{}", String::from_utf8_lossy(&answer.body));
        Ok(answer)
    }

    fn line(method: &str, key: &str) -> String {
        format!("{method} /{}/{}", Minio::BUCKET, key.replace('=', "%3D"))
    }

    pub async fn get(&self, key: &str) -> Message {
        self.send(Message::new(&Self::line("GET", key), &[], b"")).await
    }

    pub async fn put(&self, key: &str, headers: &[(&str, &str)], body: &[u8]) {
        self.send(Message::new(&Self::line("PUT", key), headers, body)).await;
    }

    pub async fn delete(&self, key: &str) {
        self.send(Message::new(&Self::line("DELETE", key), &[], b"")).await;
    }

    pub async fn keys(&self, prefix: &str) -> Vec<String> {
        let keys = self.list("").await.must().into_iter();
        keys.filter(|key| key.starts_with(prefix)).collect()
    }

    /// The bodies of all objects whose keys begin with a word. Fails if one goes meanwhile.
    pub async fn bodies(&self, word: &str) -> anyhow::Result<Vec<Vec<u8>>> {
        let mut bodies = Vec::new();
        for key in self.list(&format!("&prefix={word}")).await? {
            let request = Message::new(&Self::line("GET", &key), &[], b"");
            bodies.push(self.try_send(request).await?.body);
        }
        Ok(bodies)
    }

    async fn list(&self, query: &str) -> anyhow::Result<Vec<String>> {
        let line = format!("GET /{}?list-type=2{query}", Minio::BUCKET);
        let listing = String::from_utf8(self.try_send(Message::new(&line, &[], b"")).await?.body)?;
        assert!(listing.contains("<IsTruncated>false"));
        let keys = listing.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap());
        Ok(keys.map(Into::into).collect())
    }
}

#[derive(Default)]
struct State {
    requests: Vec<Message>,
    /// Takes the next PUT, and is given the means to let it go on.
    stall: Option<oneshot::Sender<oneshot::Sender<()>>>,
    canned: Option<Message>,
    /// As GCS: each object's generation, by path.
    generations: Option<BTreeMap<String, u64>>,
}

pub struct Tap {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Tap {
    pub async fn before(minio: &Minio) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.must();
        let url = format!("http://{}", listener.local_addr().must());
        let (bucket, state) = (Bucket::of(minio), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, bucket.clone(), shared.clone()));
            }
        });
        Self { url, state }
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<Message> {
        std::mem::take(&mut self.state.lock().unwrap().requests)
    }

    pub fn methods(&self) -> Vec<String> {
        self.requests().iter().map(|request| request.word(0).into()).collect()
    }

    /// How many of those could change the store.
    pub fn writes(&self) -> usize {
        self.methods().iter().filter(|method| !matches!(method.as_str(), "GET" | "HEAD")).count()
    }

    /// Runs `meanwhile` while the first PUT of `stalled` is on its way.
    pub async fn overtake<T>(
        &self,
        stalled: impl Future<Output = T>,
        meanwhile: impl Future<Output = ()>,
    ) -> T {
        let (stall, arrived) = oneshot::channel();
        self.state.lock().unwrap().stall = Some(stall);
        let mut stalled = Box::pin(stalled);
        let release = tokio::select! {
            release = arrived => release.must(),
            _ = &mut stalled => panic!("nothing was written"),
        };
        meanwhile.await;
        release.send(()).unwrap();
        stalled.await
    }

    pub fn answer(&self, status: u16, headers: &[(&str, &str)]) {
        let answer = Message::new(&format!("HTTP/1.0 {status} Canned"), headers, b"");
        self.state.lock().unwrap().canned = Some(answer);
    }

    pub fn play_google(&self) {
        self.state.lock().unwrap().generations = Some(BTreeMap::new());
    }
}

async fn serve(
    mut stream: TcpStream,
    bucket: Bucket,
    state: Arc<Mutex<State>>,
) -> std::io::Result<()> {
    let request = Message::read(&mut stream, false).await?;
    let (stall, canned, is_google) = {
        let mut state = state.lock().unwrap();
        state.requests.push(request.clone());
        let stall = state.stall.take_if(|_| request.word(0) == "PUT");
        (stall, state.canned.clone(), state.generations.is_some())
    };
    if let Some(stall) = stall {
        let (release, released) = oneshot::channel();
        stall.send(release).unwrap();
        released.await.must();
    }
    let answer = match canned {
        Some(answer) => answer,
        None if is_google => as_google(request, &bucket, &state).await?,
        None if is_of_an_aws_class(&request) => as_standard(request, &bucket).await,
        None => request.send(bucket.address).await?,
    };
    answer.write(&mut stream).await
}

/// MinIO has only two storage classes.
fn is_of_an_aws_class(request: &Message) -> bool {
    request.headers.get(STORAGE_CLASS).is_some_and(|class| class == "INTELLIGENT_TIERING")
}

async fn as_standard(mut request: Message, bucket: &Bucket) -> Message {
    request.headers.remove(STORAGE_CLASS);
    bucket.send(request).await
}

async fn as_google(
    request: Message,
    bucket: &Bucket,
    state: &Mutex<State>,
) -> std::io::Result<Message> {
    let path = request.word(1).split('?').next().unwrap().to_owned();
    let known = state.lock().unwrap().generations.as_ref().unwrap().get(&path).copied();
    let refusal = |status: u16| Ok(Message::new(&format!("HTTP/1.0 {status} Refused"), &[], b""));
    if request.word(0) != "PUT" {
        let mut answer = request.send(bucket.address).await?;
        answer.headers.insert("x-guploader-uploadid".into(), "1".into());
        answer.headers.extend(known.map(|it| ("x-goog-generation".into(), it.to_string())));
        return Ok(answer);
    }
    if request.headers.keys().any(|name| name.starts_with("x-amz-")) {
        return refusal(400);
    }
    let expected = bucket.signature(&request, ["GOOG4", "x-goog-", "auto/storage/goog4_request"]);
    if request.headers["authorization"] != expected {
        return refusal(403);
    }
    if request.headers["x-goog-if-generation-match"] != known.unwrap_or(0).to_string() {
        return refusal(412);
    }
    state.lock().unwrap().generations.as_mut().unwrap().insert(path, known.unwrap_or(70) + 1);
    let kept = (request.headers.into_iter())
        .filter(|(name, _)| name == "content-type" || name.starts_with("x-goog-meta-"));
    let headers = kept.map(|(name, value)| (name.replace("x-goog-", "x-amz-"), value)).collect();
    Ok(bucket.send(Message { line: request.line, headers, body: request.body }).await)
}
