//! Printed `curl` lines, run without needing curl.

use http::Method;
use serde_json::Value;
use tokio::process::Command;

use super::{http_client, within};

/// The JSON that a line fetches. A real shell splits it into arguments, so its quoting is put to the test.
pub async fn curl(line: &str, variables: &[(&str, &str)]) -> Value {
    let script = format!("curl() {{ printf '%s\\0' \"$@\"; }}\n{line}");
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &script]).env_clear().envs(variables.iter().copied());
    let output = within("the shell", shell.output()).await.unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");

    let printed = String::from_utf8(output.stdout).unwrap();
    let mut arguments = printed.split_terminator('\0');
    let mut url = None;
    let mut headers = http::HeaderMap::new();
    let mut body = None;
    while let Some(argument) = arguments.next() {
        match argument {
            "-H" => {
                let (name, value) = arguments.next().unwrap().split_once(": ").unwrap();
                headers.insert(http::HeaderName::try_from(name).unwrap(), value.parse().unwrap());
            }
            "-d" => body = arguments.next(),
            _ => assert_eq!(url.replace(argument), None, "a stray argument in {printed:?}"),
        }
    }
    let request = match body {
        Some(body) => http_client()
            .request(Method::POST, url.unwrap())
            .header("content-type", "application/x-www-form-urlencoded")
            .body(body.to_owned()),
        None => http_client().request(Method::GET, url.unwrap()),
    };
    request.headers(headers).send().await.unwrap().json().await.unwrap()
}
