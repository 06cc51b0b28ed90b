//! A tap in front of MinIO that counts requests, stalls them, takes a storage class that MinIO
//! lacks, or answers as Google documents for GCS.

use std::sync::{Arc, Mutex};

use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::*;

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
