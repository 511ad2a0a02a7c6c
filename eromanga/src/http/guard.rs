//! Who may talk to the broker.

use std::sync::Arc;

use axum::{
    Extension,
    extract::Request,
    http::{HeaderMap, StatusCode, header, uri::Authority},
    middleware::Next,
    response::Response,
};

use super::{Answer, Refusal, Shared};
use crate::{access::Grant, door::Peer};

/// What the request's token may do.
pub type Caller = Extension<Arc<Grant>>;

pub async fn admit(broker: Shared, mut request: Request, next: Next) -> Answer<Response> {
    if !broker.access.has_tokens() {
        keep_pages_out(broker.settings(), request.headers())?;
    }
    let credentials = text(request.headers(), "authorization").and_then(|value| value.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer")).map_or("", |(_, token)| token);
    let grant = broker.access.grant(token.trim().as_bytes(), <[u8]>::to_vec).ok_or_else(|| {
        let fix = "send `Authorization: Bearer TOKEN`, or set `token` in [broker] to one that the broker has";
        Refusal::new(StatusCode::UNAUTHORIZED, "the broker's token is missing or wrong", fix)
    })?;
    request.extensions().get::<Peer>().iter().for_each(|peer| peer.seat.keep());
    request.extensions_mut().insert(grant);
    Ok(next.run(request).await)
}

pub fn require(is_allowed: bool, what: impl std::fmt::Display) -> Answer<()> {
    let fix = "use a token that has the role, or add it under [broker.tokens]";
    is_allowed.ok_or_else(|| Refusal::new(StatusCode::FORBIDDEN, format!("this token may not {what}"), fix))
}

pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).and_then(|value| value.to_str().ok())
}

pub fn host(headers: &HeaderMap) -> Option<Authority> {
    text(headers, "host")?.parse().ok()
}

/// Without tokens, loopback is the only fence, and any web page can reach loopback through the user's browser.
/// A browser says whose page asks, and only the broker's own is let in.
fn keep_pages_out(config: &cdc_config::Broker, headers: &HeaderMap) -> Answer<()> {
    let is_ours = |host: &str| {
        let is_address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok();
        is_address || host == "localhost" || config.url.urls.iter().any(|url| url.host_str() == Some(host))
    };
    let is_foreign_origin = headers.contains_key(header::ORIGIN)
        && text(headers, "origin").and_then(|origin| Some(origin.split_once("://")?.1)) != text(headers, "host");
    let is_foreign_site = headers.get("sec-fetch-site").is_some_and(|site| site != "none" && site != "same-origin");
    if is_foreign_origin
        || is_foreign_site
        || !host(headers).is_some_and(|host| is_ours(&host.host().to_ascii_lowercase()))
    {
        let error = "a broker without a token answers no web page and no host name but its own";
        return Err(Refusal::new(StatusCode::FORBIDDEN, error, "use the `url` of [broker], or set its `token`"));
    }
    Ok(())
}
