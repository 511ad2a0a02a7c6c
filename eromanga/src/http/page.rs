//! The web page's files. They hold no data, so they need no token: the page asks for one, and sends it as a header.
//!
//! No cookie is set, so another site's request carries no token. The policy lets the page load only these files, be in
//! no frame, and turn no string into markup or script.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

use super::{Answer, Refusal, extract::Path};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "style.css",
    "icon.svg",
    "main.js",
    "broker.js",
    "dom.js",
    "words.js",
    "rates.js",
    "parts.js",
    "rows.js",
    "topology.js",
    "overview.js",
    "events.js",
    "conflicts.js",
    "jobs.js"
];

pub async fn index() -> Answer<Response> {
    file(Path("index.html".to_owned())).await
}

pub async fn file(Path(name): Path<String>) -> Answer<Response> {
    let absent = || Refusal::new(StatusCode::NOT_FOUND, "the web page has no such file", "open /");
    let (_, text) = FILES.iter().find(|(known, _)| *known == name).ok_or_else(absent)?;
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, *text).into_response())
}
