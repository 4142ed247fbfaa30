//! The client against exchanges recorded from the real API. They are kept outside the repository, in `../shared`.

use std::path::PathBuf;

use super::wire::{self, Details, Phase};
use super::*;
use crate::model::{Power, Server};
use crate::ports::{Call, SendError};
use crate::run::Servers;

/// Gives one recorded reply to every request, as an API that ignores paging would.
struct Replay(u16, Value);

#[async_trait::async_trait]
impl Transport for Replay {
    async fn reserve(&self, _write: bool) -> Result<(), SendError> {
        Ok(())
    }

    async fn send(&self, _call: Call) -> Result<Reply, SendError> {
        Ok(Reply { status: self.0, headers: Default::default(), body: self.1.to_string().into_bytes() })
    }

    fn scarcity(&self) -> f64 {
        1.0
    }
}

fn replaying(status: &Value, body: &Value) -> Latitude {
    Latitude::new(Arc::new(Replay(status.as_u64().unwrap() as u16, body.clone())))
}

fn shared(path: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../../shared/reference").join(path);
    if !path.exists() {
        assert!(std::env::var_os("CI").is_none(), "{} is missing", path.display());
        eprintln!("skipped: {} is missing", path.display());
    }
    path.exists().then_some(path)
}

fn read_json(path: &PathBuf) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn assert_read_whole(server: &Server, data: &Value) {
    let (attributes, details) = (&data["attributes"], server.details::<Details>().unwrap());
    let tags: BTreeSet<_> =
        attributes["tags"].as_array().into_iter().flatten().map(|tag| tag["name"].as_str()).collect();
    assert_eq!(server.labels.keys().map(|name| Some(name.as_str())).collect::<BTreeSet<_>>(), tags);
    assert_eq!(details.locked, attributes["locked"] == true);
    assert_eq!(
        json!([server.id, server.name, server.status, server.address, details.system, details.plan, details.project]),
        json!([
            data["id"],
            attributes["hostname"],
            attributes["status"],
            attributes["primary_ipv4"],
            attributes["operating_system"]["slug"],
            attributes["plan"]["name"],
            attributes["project"]["id"],
        ])
    );
    let on = server.status == "on";
    assert_eq!((server.power == Power::On, Phase::of(server) == Phase::Installing), (on, !on));
}

#[tokio::test]
async fn the_client_reads_every_recorded_reply() {
    let Some(folder) = shared("recorded/latitude") else { return };
    let files: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() >= 12);
    for file in files {
        let response = &read_json(&file)["response"];
        let (cloud, data) = (replaying(&response["status"], &response["body"]), &response["body"]["data"]);
        let id = data["id"].as_str().unwrap_or("sv_1");
        match file.file_stem().unwrap().to_str().unwrap() {
            "server_get" | "server_create_starting_deploy" | "server_lock" | "server_unlock" | "server_patch_tags" => {
                assert_read_whole(&cloud.get(id).await.unwrap().unwrap(), data);
            }
            "servers_list" => {
                let servers = cloud.named("testrand").await.unwrap();
                assert_eq!(servers.len(), 1);
                assert_read_whole(&servers[0], &data[0]);
            }
            "server_get_404" => assert_eq!(cloud.get(id).await, Ok(None)),
            "server_patch_423_locked" => {
                let error = cloud.get(id).await.unwrap_err();
                assert!(error.is_final() && error.to_string().contains("Server is locked"), "{error}");
            }
            "operating_systems_list" => {
                let systems = cloud.systems.get().await.unwrap();
                assert_eq!(systems.len(), data.as_array().unwrap().len());
                let of =
                    |slug| &systems.iter().find(|one| one.attributes.slug.as_deref() == Some(slug)).unwrap().attributes;
                let takes_user_data =
                    ["debian_12", "rhel8", "ubuntu22_ml_in_a_box"].map(|slug| of(slug).has("user_data"));
                assert_eq!(takes_user_data, [Some(true), Some(false), None]);
                assert!(
                    of("debian_12").runs_on(Some("c2.small.x86")) && !of("debian_12").runs_on(Some("c2-small-x86"))
                );
            }
            "tags_list" => {
                let tags: wire::Many<wire::Named> = cloud.reader.get("/tags").await.unwrap();
                assert_eq!(json!([tags.data[0].id, tags.data[0].attributes.name]), json!([data[0]["id"], "testrand"]));
            }
            "user_data_create" => {
                assert_eq!(json!(cloud.user_data_text(id).await.unwrap()), data["attributes"]["decoded_content"]);
            }
            "user_data_list" => {
                let objects = list::<wire::UserData>(&cloud.reader, "/user_data", &[]).await.unwrap();
                let texts: Vec<_> = objects.iter().map(|object| object.attributes.text()).collect();
                assert_eq!(json!(texts), json!([data[0]["attributes"]["decoded_content"]]));
            }
            other => panic!("no test reads the recording {other}"),
        }
    }
}

#[tokio::test]
async fn the_client_reads_the_specs_examples_of_what_was_never_recorded() {
    let Some(file) = shared("specs/latitude.examples.json") else { return };
    let examples = read_json(&file);
    let client = |operation: &str, name: &str| {
        let mut all = examples["examples"].as_array().unwrap().iter();
        let example = all.find(|one| one["operation"] == operation && one["example"] == name).unwrap();
        replaying(&example["status"], &example["body"])
    };
    let config = client("get-server-deploy-config", "Success").deploy_config("sv_1").await.unwrap();
    assert_eq!(
        json!([config.system(), config.disks().raid, config.user_data(), config.ssh_keys()]),
        json!(["debian_10", "raid-0", "ud_0g1mbDwBqLv5B", ["ssh_0g1mbDwBqLv5B"]])
    );
    assert_eq!(client("get-ssh-keys", "Success").ssh_keys.get().await.unwrap()[0].id, "ssh_VE1Wd3L7qXnZJ");
    assert!(client("create-server-reinstall", "Forbidden").ping().await.unwrap_err().is_final());
    assert!(matches!(client("create-server-reinstall", "ServerNotFound").ping().await, Err(CloudError::NotFound(_))));
}
