//! Routing and access, through a real server on loopback.

use std::net::Ipv4Addr;

use http_body_util::BodyExt;
use mohair_auth::{AuthMethod, Caller};
use mohair_web::{
    Body, Error, Guard, Outgoing, PLAIN_TEXT, Rejection, Request, Response, Router, public, respond,
};
use tokio::net::TcpListener;

async fn named_caller((): (), request: Request) -> Result<Caller, Rejection> {
    let caller = request.caller().map_err(|_| Error::forbidden("no valid name"))?;
    assert_eq!(caller.method, AuthMethod::Simple);
    Ok(caller)
}

async fn echo(((), request): ((), Request)) -> Result<Response, Error> {
    Ok(respond(PLAIN_TEXT, format!("{}|{}", request.path_param("id"), request.path_param("rest"))))
}

/// Starts a server, and returns the status and body of its reply to one request.
async fn send(method: &str, path: &str) -> (u16, String) {
    let router = Router::new(())
        .get("/ws/apps/{id}", public, echo)
        .post("/ws/apps/new", public, echo)
        .any("/ws/proxy/{id}/{*rest}", public, echo)
        .get("/ws/whoami", named_caller, async |caller| Ok(respond(PLAIN_TEXT, caller.user.to_string())));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(router.serve(listener, Guard::open()));

    let request = Outgoing::builder().method(method).uri(path).body(Body::default()).unwrap();
    let (head, body) = mohair_web::send("127.0.0.1", port, request).await.unwrap().into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    (head.status.as_u16(), String::from_utf8(body.into()).unwrap())
}

#[tokio::test]
async fn paths_match_by_decoded_segments_and_ignore_empty_ones() {
    for (path, expected) in [
        ("/ws/apps/a", "a|"),
        ("//%77s/apps//a/", "a|"),
        ("/ws/apps/a%2Fb", "a/b|"),
        ("/ws/apps/%252F%7Bid%7D", "%2F{id}|"),
        ("/ws/apps/new", "new|"),
        ("/ws/proxy/a/b//c%20d", "a|b/c d"),
    ] {
        assert_eq!(send("GET", path).await, (200, expected.to_owned()), "{path}");
    }
    assert_eq!(send("GET", "/ws/apps%2Fa").await.0, 404);
}

#[tokio::test]
async fn head_is_get_without_a_body_and_a_wrong_method_is_not_found() {
    assert_eq!(send("HEAD", "/ws/apps/a").await, (200, String::new()));
    assert_eq!(send("DELETE", "/ws/proxy/a/b").await, (200, "a|b".to_owned()));
    let (status, body) = send("DELETE", "/ws/apps/a").await;
    assert!(status == 404 && body.contains("There is no DELETE /ws/apps/a here"), "{status} {body}");
}

#[tokio::test]
async fn a_handler_runs_only_with_what_its_access_function_grants() {
    assert_eq!(send("GET", "/ws/whoami?user.name=ann").await, (200, "ann".to_owned()));
    assert_eq!(send("GET", "/ws/whoami?user.name=..").await.0, 403);
    assert_eq!(send("GET", "/ws/apps/a?user.name=..").await.0, 200);
}
