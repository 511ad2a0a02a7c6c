//! Who may talk to the broker.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use subtle::ConstantTimeEq;

use super::{Answer, Refusal};

pub async fn admit(State(config): State<Arc<cdc_config::Broker>>, request: Request, next: Next) -> Answer<Response> {
    check(&config, request.headers())?;
    Ok(next.run(request).await)
}

fn check(config: &cdc_config::Broker, headers: &HeaderMap) -> Answer<()> {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    if let Some(token) = &config.token {
        let given = text(header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
        if !bool::from(given.as_bytes().ct_eq(token.expose().as_bytes())) {
            let fix = "send `Authorization: Bearer TOKEN`, or set `token` in [broker] as the broker has it";
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "the broker's token is missing or wrong", fix));
        }
        return Ok(());
    }
    // Without a token, loopback is the only fence, and a web page can reach loopback through the user's browser.
    let is_ours = |host: &str| {
        let is_address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok();
        is_address || host == "localhost" || config.url.urls.iter().any(|url| url.host_str() == Some(host))
    };
    let host = text(header::HOST).and_then(|host| host.parse::<Authority>().ok());
    let from_a_page = text(header::ORIGIN).is_some()
        || text(header::HeaderName::from_static("sec-fetch-site")).is_some_and(|site| site != "none");
    if from_a_page || !host.is_some_and(|host| is_ours(host.host())) {
        let error = "a broker without a token answers no web page, and no host name but its own";
        return Err(Refusal::new(StatusCode::FORBIDDEN, error, "use the `url` of [broker], or set its `token`"));
    }
    Ok(())
}
