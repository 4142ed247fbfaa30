//! nginx in front of a daemon, set up as in `deploy/nginx.conf`.

use std::net::TcpStream;
use std::path::PathBuf;

use super::port::free_port;
use super::{Daemon, Process, Run, World, eventually, pem, repository, tool};

/// Killed when dropped.
pub struct Proxy {
    /// Like `https://127.0.0.1:20123/rekindle`.
    pub url: String,
    failing: PathBuf,
    _process: Process,
}

impl Proxy {
    pub fn start(world: &World, daemon: &Daemon) -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate");
        world.write("proxy/tls.crt", pem("CERTIFICATE", made.cert.der()));
        world.write("proxy/tls.key", pem("PRIVATE KEY", &made.signing_key.serialize_der()));
        let (folder, address) = (world.path("proxy"), format!("127.0.0.1:{}", free_port()));
        let failing = folder.join("failing");
        let faults = [401, 502].map(|status| {
            format!("if (-f {}/{status}/$request_method$uri) {{ return {status}; }} ", failing.display())
        });

        let mut server = std::fs::read_to_string(repository("deploy/nginx.conf")).expect("the example");
        for (theirs, ours) in [
            ("listen 443", format!("listen {address}")),
            ("/etc/rekindle", folder.display().to_string()),
            ("http://127.0.0.1:7420", daemon.url.clone()),
            ("proxy_pass", format!("{}proxy_pass", faults.concat())),
        ] {
            assert!(server.contains(theirs), "the example has no {theirs:?}");
            server = server.replace(theirs, &ours);
        }
        let temporary = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"].map(|it| format!("{it}_temp_path {it};"));
        // One process, so that killing it leaves no worker behind. Only root heeds `user`, whose default group Debian lacks.
        let alone = "user root; daemon off; master_process off; pid pid; events {}";
        let config = format!("{alone} http {{ access_log off; {}\n{server} }}", temporary.concat());
        let config = world.write("proxy/nginx.conf", config);

        let mut process =
            world.program(tool("nginx")).args(["-e", "stderr", "-p"]).arg(&folder).arg("-c").arg(config).start();
        eventually("nginx to listen", || {
            assert!(process.is_running(), "nginx has ended");
            TcpStream::connect(&address).is_ok()
        });
        Self { url: format!("https://{address}/rekindle"), failing, _process: process }
    }

    /// Answers such requests with nginx's own page for `status`, 401 or 502, until [`Proxy::mend`].
    pub fn fail(&self, status: u16, method: &str, path: &str) {
        let file = self.failing.join(format!("{status}/{method}/rekindle{path}"));
        std::fs::create_dir_all(file.parent().expect("a folder")).expect("a writable folder");
        std::fs::write(file, "").expect("a writable file");
    }

    pub fn mend(&self) {
        std::fs::remove_dir_all(&self.failing).expect("requests that fail");
    }
}
