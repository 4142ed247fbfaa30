//! A real kube-apiserver and etcd on loopback. No kubelet or controller runs, so a test writes what they would.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::support::{Finished, Process, Run, World, eventually, tool};

const TOKEN: &str = "cluster-admin-token";

pub struct Cluster {
    _processes: [Process; 2],
    folder: TempDir,
}

impl Cluster {
    /// Also points the world's KUBECONFIG at it.
    pub fn start(world: &mut World) -> Self {
        let folder = TempDir::new().unwrap();
        // An address of its own, so that no other test takes a port between our choosing and their binding it.
        let host = format!("127.201.{}.{}", fastrand::u8(..), fastrand::u8(1..255));
        let listeners = [(); 3].map(|()| TcpListener::bind((host.as_str(), 0)).unwrap());
        let [client, peer, api] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let (client, peer) = (format!("http://{host}:{client}"), format!("http://{host}:{peer}"));
        let start = |program: &str, line: String| {
            world.program(tool(program)).current_dir(&folder).args(line.split_whitespace()).start()
        };
        let etcd = start(
            "etcd",
            format!(
                "--data-dir etcd --listen-client-urls {client} --advertise-client-urls {client} --listen-peer-urls {peer}
                 --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"
            ),
        );
        std::fs::write(folder.path().join("tokens.csv"), format!("{TOKEN},admin,admin,system:masters\n")).unwrap();
        // It insists on a key for service accounts. The one that it makes for TLS will do.
        let mut server = start(
            "kube-apiserver",
            format!(
                "--etcd-servers {client} --bind-address {host} --advertise-address {host} --secure-port {api}
                 --endpoint-reconciler-type none --service-cluster-ip-range 127.202.0.0/24 --cert-dir certs
                 --token-auth-file tokens.csv --disable-admission-plugins ServiceAccount
                 --service-account-issuer https://{host} --service-account-key-file certs/apiserver.key
                 --service-account-signing-key-file certs/apiserver.key"
            ),
        );
        server.wait_for_output("Serving securely on ");
        let this = Self { _processes: [server, etcd], folder };
        let cluster =
            json!({"server": format!("https://{host}:{api}"), "certificate-authority": "certs/apiserver.crt"});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        std::fs::write(this.kubeconfig(), config.to_string()).unwrap();
        world.set_env("KUBECONFIG", this.kubeconfig().display());
        for path in ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"] {
            eventually(path, || this.command(&format!("get --raw {path}")).finish().code == Some(0));
        }
        this
    }

    fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(tool("kubectl"));
        command.env_clear().env("KUBECONFIG", self.kubeconfig()).env("HOME", self.folder.path()).stdin(Stdio::null());
        command.args(line.split_whitespace());
        command
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> Finished {
        self.command(line).finish().exits(0)
    }

    #[track_caller]
    pub fn create(&self, items: &[Value]) {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).unwrap();
        self.command("create --validate=false --filename").arg(file.path()).finish().exits(0);
    }

    /// `object` is like `node/agent-1`.
    #[track_caller]
    pub fn patch(&self, object: &str, patch: Value) {
        let mut command = self.command(&format!("patch {object} --type merge"));
        command.args(patch.get("status").map(|_| "--subresource=status"));
        command.arg("--patch").arg(patch.to_string()).finish().exits(0);
    }

    #[track_caller]
    pub fn get(&self, object: &str) -> Option<Value> {
        let found = self.kubectl(&format!("get {object} --ignore-not-found --output json"));
        (!found.stdout.is_empty()).then(|| found.json())
    }

    pub fn node(&self, name: &str) -> Option<Value> {
        self.get(&format!("node/{name}"))
    }

    pub fn password(&self, name: &str) -> Option<Value> {
        self.get(&format!("--namespace kube-system secret/{name}.node-password.k3s"))
    }

    pub fn set_ready(&self, name: &str, ready: bool) {
        self.patch(&format!("node/{name}"), json!({"status": {"conditions": conditions(ready)}}));
    }

    /// The names of the pods, sorted.
    pub fn pods(&self) -> Vec<String> {
        let names = self.kubectl("get pods --output jsonpath={.items[*].metadata.name}").stdout;
        names.split_whitespace().map(str::to_owned).collect()
    }

    /// Puts the node's pod under a PodDisruptionBudget that allows no eviction.
    pub fn protect_pod(&self, node: &str) {
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"on": node}}});
        let budget =
            json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": node}, "spec": spec});
        self.create(&[budget]);
        let status =
            json!({"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1, "disruptionsAllowed": 0});
        self.patch(&format!("pdb/{node}"), json!({"status": status}));
        let running = json!({"phase": "Running", "conditions": conditions(true)});
        self.patch(&format!("pod/on-{node}"), json!({"status": running}));
    }
}

fn conditions(ready: bool) -> Value {
    json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}])
}

/// The record that a kubelet registers. A name that starts with `server` gets the labels of a k3s server.
pub fn node(name: &str, boot_id: &str, ready: bool) -> Value {
    let roles = json!({"node-role.kubernetes.io/control-plane": "true", "node-role.kubernetes.io/etcd": "true"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": if name.starts_with("server") { roles } else { json!({}) }},
        "status": {"nodeInfo": {"bootID": boot_id}, "conditions": conditions(ready)},
    })
}

/// The secret in which k3s keeps the hash of a node's password.
pub fn password(name: &str, hash: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": format!("{name}.node-password.k3s"), "namespace": "kube-system"},
        "type": "k3s.cattle.io/node-password",
        "immutable": true,
        "stringData": {"hash": hash},
    })
}

/// A ReplicaSet's pod named `on-<node>`. Without a grace period, its eviction waits for no kubelet.
pub fn pod(node: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app", "uid": "app", "controller": true});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": format!("on-{node}"), "labels": {"on": node}, "ownerReferences": [owner]},
        "spec": {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [{"name": "app", "image": "app"}]},
    })
}

/// All that the cluster holds of a node before its rebuild.
pub fn working_node(name: &str) -> [Value; 3] {
    [node(name, "old-boot", true), password(name, "old"), pod(name)]
}

pub fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}
