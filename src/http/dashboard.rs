//! The dashboard's files, compiled into the binary as they are written.

use axum::Router;
use axum::http::header;
use axum::routing::get;

use super::App;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";

macro_rules! asset {
    ($name:literal, $media_type:expr) => {
        (concat!("/assets/", $name), $media_type, include_str!(concat!("dashboard/", $name)))
    };
}

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("dashboard/index.html")),
    asset!("icon.svg", "image/svg+xml"),
    asset!("base.css", STYLE),
    asset!("pages.css", STYLE),
    asset!("dialog.css", STYLE),
    asset!("diff.css", STYLE),
    asset!("phone.css", STYLE),
    asset!("aftermath.js", SCRIPT),
    asset!("api.js", SCRIPT),
    asset!("approve.js", SCRIPT),
    asset!("audit.js", SCRIPT),
    asset!("browse.js", SCRIPT),
    asset!("cancel.js", SCRIPT),
    asset!("commands.js", SCRIPT),
    asset!("confirm.js", SCRIPT),
    asset!("controls.js", SCRIPT),
    asset!("diff.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("filters.js", SCRIPT),
    asset!("fleet.js", SCRIPT),
    asset!("format.js", SCRIPT),
    asset!("frame.js", SCRIPT),
    asset!("history.js", SCRIPT),
    asset!("holds.js", SCRIPT),
    asset!("load.js", SCRIPT),
    asset!("main.js", SCRIPT),
    asset!("members.js", SCRIPT),
    asset!("notes.js", SCRIPT),
    asset!("overview.js", SCRIPT),
    asset!("parts.js", SCRIPT),
    asset!("poll.js", SCRIPT),
    asset!("presses.js", SCRIPT),
    asset!("resolve.js", SCRIPT),
    asset!("route.js", SCRIPT),
    asset!("run.js", SCRIPT),
    asset!("servers.js", SCRIPT),
    asset!("stakes.js", SCRIPT),
    asset!("standings.js", SCRIPT),
    asset!("token.js", SCRIPT),
];

pub fn router() -> Router<App> {
    FILES.iter().fold(Router::new(), |router, &(path, media_type, text)| {
        router.route(path, get(([(header::CONTENT_TYPE, media_type)], text)))
    })
}
