//! Route 53: its behaviour against moto, and the edges of its protocol against a script.

mod against_moto;
mod moto;
mod scripted;

use aws_sdk_route53::{
    Client, Config,
    config::{BehaviorVersion, Builder, Credentials, Region},
};
use axum::http::StatusCode;

const SECRET: &str = "not-to-be-shown";

type Reply = (StatusCode, String);

fn config_without_credentials(url: &str) -> Builder {
    Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .endpoint_url(url)
}

fn client(url: &str) -> Client {
    let credentials = Credentials::new("test", SECRET, Some(SECRET.into()), None, "test");
    Client::from_conf(config_without_credentials(url).credentials_provider(credentials).build())
}

fn error(status: u16, code: &str, message: &str) -> Reply {
    let error = format!("<Error><Type>Sender</Type><Code>{code}</Code><Message>{message}</Message></Error>");
    (StatusCode::from_u16(status).unwrap(), format!("<ErrorResponse>{error}</ErrorResponse>"))
}

/// What is inside each element of this name, in the XML that the SDK writes.
fn elements<'a>(xml: &'a str, name: &str) -> Vec<&'a str> {
    let (open, close) = (format!("<{name}>"), format!("</{name}>"));
    xml.split(&open).skip(1).map(|rest| rest.split_once(&close).unwrap().0).collect()
}
