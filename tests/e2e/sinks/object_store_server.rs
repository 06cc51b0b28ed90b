//! A client of MinIO that shares no code with the writer.

mod tap;

use std::net::SocketAddr;

use hmac::{Hmac, KeyInit, Mac};
use purser_tests::*;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

pub use self::tap::Tap;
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
