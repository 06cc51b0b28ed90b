//! The API server's own count of requests, from anyone. Watches and Leases are left out.

use std::collections::BTreeMap;

use anyhow::Result;
use purser_stack::Stack;

/// How many requests the API server has answered, by keys such as `POST snapshots 201`.
pub struct Requests(BTreeMap<String, u64>);

impl Requests {
    pub async fn so_far(stack: &Stack) -> Result<Self> {
        let request = http::Request::get("/metrics").body(Vec::new())?;
        let page = stack.cluster()?.client().request_text(request).await?;
        let mut counts = BTreeMap::new();
        for line in page.lines().filter(|it| it.starts_with("apiserver_request_total{")) {
            let label = |name: &str| {
                let (_, rest) = line.split_once(&format!("{name}=\""))?;
                rest.split('"').next()
            };
            let [verb, resource, code] =
                [",verb", ",resource", "{code"].map(|it| label(it).unwrap_or_default());
            if verb != "WATCH" && !["", "leases"].contains(&resource) {
                let count: f64 = line.rsplit(' ').next().unwrap_or_default().parse()?;
                *counts.entry(format!("{verb} {resource} {code}")).or_default() += count as u64;
            }
        }
        Ok(Self(counts))
    }

    pub async fn since(&self, stack: &Stack) -> Result<Self> {
        let mut now = Self::so_far(stack).await?.0;
        now.retain(|key, count| {
            *count -= self.of(key);
            *count > 0
        });
        Ok(Self(now))
    }

    pub fn of(&self, key: &str) -> u64 {
        self.0.get(key).copied().unwrap_or_default()
    }

    pub fn writes(&self) -> Vec<&str> {
        let keys = self.0.keys().map(String::as_str);
        keys.filter(|it| !it.starts_with("GET ") && !it.starts_with("LIST ")).collect()
    }

    /// The counts for each of `things`, without the rare ones.
    pub fn for_each_of(&self, things: usize) -> String {
        let share = |count: u64| count as f64 / things as f64;
        let common = self.0.iter().filter(|(_, count)| share(**count) >= 0.01);
        let parts = Vec::from_iter(common.map(|(key, n)| format!("{key} ×{:.2}", share(*n))));
        format!("{:.1} requests each: {}", share(self.0.values().sum()), parts.join(", "))
    }
}
