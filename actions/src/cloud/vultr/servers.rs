//! Reading servers. An id does not say whether it is an instance or bare metal, and no list can be filtered by id.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::try_join_all;
use parking_lot::Mutex;

use super::{PAGE_SIZE, Vultr, list, wire};
use crate::cloud::{Cadence, Merged, Reader, is_uuid};
use crate::model::{CloudError, Selector, Server};
use crate::run::{Due, Servers};

fn collection(bare_metal: bool) -> &'static str {
    if bare_metal { "/bare-metals" } else { "/instances" }
}

/// The server's own path, and `rest` after it.
pub(super) fn path(server: &Server, rest: &str) -> String {
    format!("{}/{}{rest}", collection(server.bare_metal), server.id)
}

/// What earlier readings showed. It only picks the cheapest requests.
#[derive(Default)]
struct Hints {
    bare_metal: HashSet<String>,
    /// The pages of the list of instances, and of bare metal.
    pages: [usize; 2],
}

pub(super) fn merged(reader: &Reader) -> Merged<String, Server> {
    let hints = Arc::<Mutex<Hints>>::default();
    let cadence =
        Cadence { least: |watched| Duration::from_millis(if watched > 1 { 250 } else { 50 }), fleet: |_| None };
    let list_hints = hints.clone();
    let many = move |reader, ids| read_lists(reader, list_hints.clone(), ids);
    Merged::with_fallback(reader, cadence, many, move |reader, id| read(reader, hints.clone(), id))
}

async fn read_lists(
    reader: Reader,
    hints: Arc<Mutex<Hints>>,
    mut wanted: Vec<String>,
) -> Result<HashMap<String, Server>, CloudError> {
    let mut found = HashMap::new();
    for bare_metal in [false, true] {
        let kind = usize::from(bare_metal);
        let likely = wanted.iter().filter(|id| bare_metal || !hints.lock().bare_metal.contains(*id)).count();
        if likely > hints.lock().pages[kind].max(1) {
            let listed = list_of(&reader, bare_metal, &[]).await?;
            hints.lock().pages[kind] = listed.len().div_ceil(PAGE_SIZE);
            found.extend(listed.into_iter().map(|server| (server.id.clone(), server)));
            wanted.retain(|id| !found.contains_key(id));
        }
    }
    hints.lock().bare_metal.extend(found.values().filter(|server| server.bare_metal).map(|server| server.id.clone()));
    Ok(found)
}

/// A list can shift between its pages, so only a read by id shows that a server is gone.
async fn read(reader: Reader, hints: Arc<Mutex<Hints>>, id: String) -> Result<Option<Server>, CloudError> {
    let likely_bare_metal = hints.lock().bare_metal.contains(&id);
    for bare_metal in [likely_bare_metal, !likely_bare_metal] {
        if let Some(one) = reader.find::<wire::One<wire::Server>>(&format!("{}/{id}", collection(bare_metal))).await? {
            if bare_metal {
                hints.lock().bare_metal.insert(id);
            }
            return Ok(Some(one.item.into_reading(bare_metal)));
        }
    }
    Ok(None)
}

async fn list_of(reader: &Reader, bare_metal: bool, filters: &[(&str, &str)]) -> Result<Vec<Server>, CloudError> {
    let servers = list::<wire::Server>(reader, collection(bare_metal), filters).await?;
    Ok(servers.into_iter().map(|server| server.into_reading(bare_metal)).collect())
}

impl Vultr {
    async fn both_kinds(&self, filters: &[(&str, &str)]) -> Result<Vec<Server>, CloudError> {
        let lists = [false, true].map(|bare_metal| list_of(&self.reader, bare_metal, filters));
        Ok(try_join_all(lists).await?.concat())
    }
}

#[async_trait]
impl Servers for Vultr {
    fn canonical_id(&self, id: &str) -> Result<String, &'static str> {
        is_uuid(id).then(|| id.to_ascii_lowercase()).ok_or("a UUID such as cb676a46-66fd-4dfb-b839-443f2e6c0b60")
    }

    async fn get(&self, id: &str) -> Result<Option<Server>, CloudError> {
        self.servers.get(id.to_owned()).await
    }

    async fn poll(&self, id: &str, due: Due) -> Result<Option<Server>, CloudError> {
        self.servers.poll(id.to_owned(), due).await
    }

    /// Labels are not unique, and an instance can share one with bare metal.
    async fn named(&self, name: &str) -> Result<Vec<Server>, CloudError> {
        self.both_kinds(&[("label", name)]).await
    }

    /// The tag filter of instances is deprecated, and bare metal has none.
    async fn select(&self, _selector: &Selector) -> Result<Vec<Server>, CloudError> {
        self.both_kinds(&[]).await
    }

    async fn ping(&self) -> Result<(), CloudError> {
        self.reader.get::<wire::Page<wire::Server>>("/instances?per_page=1").await.map(drop)
    }
}
