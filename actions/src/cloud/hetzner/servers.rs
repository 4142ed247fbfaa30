//! Reading servers. The list cannot be filtered by id, so many servers are read by the pages that hold them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Hetzner, list, page, wire};
use crate::cloud::{Cadence, Merged, Reader};
use crate::model::{CloudError, Selector, Server};
use crate::run::{Due, Servers};

const ID_FORM: &str = "a number such as 4711";

/// Where servers were last seen in the list. Only a hint: one that is not there is read by its id.
#[derive(Default)]
struct PageIndex {
    page_of: HashMap<u64, u32>,
    pages: Option<u32>,
}

impl PageIndex {
    /// The next page that costs less than reading its servers one by one.
    fn worth_reading(&self, wanted: &BTreeSet<u64>, visited: &BTreeSet<u32>) -> Option<u32> {
        let mut by_page = BTreeMap::<Option<u32>, usize>::new();
        for id in wanted {
            *by_page.entry(self.page_of.get(id).copied().filter(|page| !visited.contains(page))).or_default() += 1;
        }
        let unplaced = by_page.remove(&None).unwrap_or_default();
        by_page.into_iter().find(|(_, count)| *count > 1).and_then(|(page, _)| page).or_else(|| {
            let unvisited: Vec<_> = (1..=self.pages.unwrap_or(1)).filter(|page| !visited.contains(page)).collect();
            unvisited.first().copied().filter(|_| unplaced > unvisited.len())
        })
    }
}

pub(super) fn merged(reader: &Reader) -> Merged<u64, Server> {
    let index = Arc::<Mutex<PageIndex>>::default();
    let cadence = Cadence { least: |_| Duration::from_millis(500), fleet: |_| None };
    Merged::with_fallback(reader, cadence, move |reader, ids| read_pages(reader, index.clone(), ids), read)
}

async fn read_pages(
    reader: Reader,
    index: Arc<Mutex<PageIndex>>,
    ids: Vec<u64>,
) -> Result<HashMap<u64, Server>, CloudError> {
    let (mut wanted, mut visited, mut found) = (BTreeSet::from_iter(ids), BTreeSet::new(), HashMap::new());
    loop {
        let Some(number) = index.lock().worth_reading(&wanted, &visited) else { break };
        let page = page::<wire::Server>(&reader, "/servers", &[("sort", "id")], number).await?;
        visited.insert(number);
        let mut index = index.lock();
        index.pages = page.last().or(page.next()).or(Some(number));
        for server in page.items {
            index.page_of.insert(server.id, number);
            if wanted.remove(&server.id) {
                found.insert(server.id, server.into());
            }
        }
    }
    Ok(found)
}

async fn read(reader: Reader, id: u64) -> Result<Option<Server>, CloudError> {
    Ok(reader.find::<wire::OneServer>(&format!("/servers/{id}")).await?.map(|one| one.server.into()))
}

fn number(id: &str) -> Result<u64, CloudError> {
    id.parse().map_err(|_| CloudError::Refused(format!("a Hetzner server id is {ID_FORM}")))
}

impl Hetzner {
    async fn list_servers(&self, filters: &[(&str, &str)]) -> Result<Vec<Server>, CloudError> {
        let servers = list::<wire::Server>(&self.reader, "/servers", filters, |_| false).await?;
        Ok(servers.into_iter().map(Server::from).collect())
    }
}

#[async_trait]
impl Servers for Hetzner {
    fn canonical_id(&self, id: &str) -> Result<String, &'static str> {
        let canonical = id.parse::<u64>().ok().filter(|number| *number > 0).map(|number| number.to_string());
        canonical.filter(|canonical| canonical == id).ok_or(ID_FORM)
    }

    async fn get(&self, id: &str) -> Result<Option<Server>, CloudError> {
        self.servers.get(number(id)?).await
    }

    async fn poll(&self, id: &str, due: Due) -> Result<Option<Server>, CloudError> {
        self.servers.poll(number(id)?, due).await
    }

    async fn named(&self, name: &str) -> Result<Vec<Server>, CloudError> {
        self.list_servers(&[("name", name)]).await
    }

    async fn select(&self, selector: &Selector) -> Result<Vec<Server>, CloudError> {
        let labels = selector.equalities();
        let filters = [("sort", "id"), ("label_selector", labels.as_str())];
        self.list_servers(&filters[..if labels.is_empty() { 1 } else { 2 }]).await
    }

    async fn ping(&self) -> Result<(), CloudError> {
        self.reader.get::<wire::Page<wire::Server>>("/servers?per_page=1").await.map(drop)
    }
}
