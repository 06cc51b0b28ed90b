//! Lists a kind, and publishes how the list differs from the bus.

use futures::{StreamExt, TryStreamExt, stream};
use purser_bus::Stamps;
use purser_events::watch::DELETED;
use tokio::task::JoinSet;

use crate::{
    api::{Error, Page},
    discovery::Served,
    source::{Mode, Source},
};

const PUBLISHES_IN_FLIGHT: usize = 64;

/// Gives the version to watch from. `served` is `None` for a kind that is proved absent.
pub async fn relist(
    source: &Source,
    served: Option<&Served>,
    namespace: Option<&str>,
) -> Result<String, Error> {
    // A kind that cannot be listed should cost one request, not a scan as well.
    let mut next = match served {
        Some(served) => {
            Some(source.watcher.api.list(&source.query(served, namespace), None).await?)
        }
        None => None,
    };
    let mut unlisted = live_on_bus(source, namespace).await?;
    let mut version = String::new();
    while let Some((mut page, served)) = next.zip(served) {
        // The API server makes the next page while this one is published.
        let mut ahead = JoinSet::new();
        if let Some(token) = page.metadata.continue_.take() {
            let (api, query) = (source.watcher.api.clone(), source.query(served, namespace));
            ahead.spawn(async move { api.list(&query, Some(token)).await });
        }
        publish_changes(source, served, &page, &mut unlisted).await?;
        version = page.metadata.resource_version.unwrap_or_default();
        drop(page.items);
        next = ahead.join_next().await.transpose().map_err(Error::unreachable)?.transpose()?;
    }
    // Only now is the list complete, so that absence from it proves a deletion.
    if !unlisted.is_empty() {
        publish_deletions(source, namespace, unlisted).await?;
    }
    source.watcher.metrics.count_list(&source.kind);
    Ok(version)
}

/// The stamps of the objects that the bus believes to exist, by subject.
async fn live_on_bus(source: &Source, namespace: Option<&str>) -> Result<Stamps, Error> {
    let mut live = Stamps::default();
    let mut scan = source.watcher.bus.scan_stamps(vec![source.filter(namespace)]).await?;
    while let Some(page) = scan.next_page().await? {
        for message in page {
            match message.stamp.as_deref() {
                Some(DELETED) => _ = live.remove(&message.subject),
                stamp => live.insert(&message.subject, stamp),
            }
        }
    }
    Ok(live)
}

async fn publish_changes(
    source: &Source,
    served: &Served,
    page: &Page,
    unlisted: &mut Stamps,
) -> Result<(), Error> {
    let resync = matches!(source.mode, Mode::Announce { resync: true, .. });
    let mut changed = Vec::new();
    for listed in page.items.iter().flatten().filter_map(|raw| source.read(raw)) {
        let object = listed.reference(&source.kind);
        if !unlisted.tick_off(&source.subject_of(&object.key), &object.stamp(false)) || resync {
            changed.push(async move {
                source.publish(source.event(&listed, object, false, served)).await
            });
        }
    }
    run_all(changed).await
}

async fn publish_deletions(
    source: &Source,
    namespace: Option<&str>,
    mut unlisted: Stamps,
) -> Result<(), Error> {
    let mut scan = source.watcher.bus.scan_stamps(vec![source.filter(namespace)]).await?;
    while let Some(mut page) = scan.next_page().await? {
        page.retain(|message| unlisted.remove(&message.subject));
        run_all(page.iter().map(|message| source.publish_deletion(&message.subject)).collect())
            .await?;
    }
    Ok(())
}

async fn run_all(publishes: Vec<impl Future<Output = Result<(), Error>>>) -> Result<(), Error> {
    stream::iter(publishes).buffer_unordered(PUBLISHES_IN_FLIGHT).try_collect().await
}
