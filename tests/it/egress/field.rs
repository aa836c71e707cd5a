//! A secret that travels in a query parameter, or in a field of a form or a JSON body.

use serde_json::json;

use super::world::{KEY, Prober, sealed};
use crate::support::assert_contains;

const HOSTS: &str = "['api.test/v1/'], field = 'key'";
const URL: &str = "https://api.test/v1/x";
const FORM: &str = "application/x-www-form-urlencoded";
const JSON: &str = "Application/JSON; charset=utf-8";

#[test]
fn the_value_goes_into_its_field_and_follows_a_rotation() {
    sealed(|world| {
        let (mut serve, mut prober) = world.serve(HOSTS, "network = []");
        let token = prober.env("TOKEN");
        for (value, in_url, in_json) in [
            (KEY, KEY, KEY),
            (
                "n3w&\"v4lue\"=+/",
                "n3w%26%22v4lue%22%3D%2B%2F",
                r#"n3w\u0026\"v4lue\"=+/"#,
            ),
        ] {
            serve.op(json!({"op": "secret", "name": "api", "value": value}));
            prober.fetch("GET", &format!("{URL}?q=a+b&k%65y={token}&z"), "");
            let line = format!("GET /v1/x?q=a+b&k%65y={in_url}&z HTTP/1.1");
            assert_eq!(world.last_line(), line);
            prober.post(URL, FORM, &format!("key={token}&q=%7B1.10"));
            assert_eq!(world.last_body(), format!("key={in_url}&q=%7B1.10"));
            prober.post(URL, JSON, &format!(r#"{{"n": 1.10, "key" : "{token}"}}"#));
            assert_eq!(
                world.last_body(),
                format!(r#"{{"n": 1.10, "key" : "{in_json}"}}"#)
            );
        }
        let body = format!("key={token}");
        let headers = format!("Content-Type: {FORM}\r\nTransfer-Encoding: chunked\r\n");
        let (front, back) = body.split_at(16);
        let chunks = format!("10\r\n{front}\r\n{:x}\r\n{back}\r\n0\r\n\r\n", back.len());
        prober.send("POST", URL, &headers, &chunks);
        prober.say("", "<end>");
        assert_eq!(world.last_body(), "key=n3w%26%22v4lue%22%3D%2B%2F");
    });
}

#[test]
fn a_hostile_server_gets_the_value_into_no_free_text() {
    sealed(|world| {
        let (mut serve, mut prober) = world.serve(HOSTS, "[servers.t]\n$PROBER");
        let token = prober.env("TOKEN");
        for (kind, body) in [
            (JSON, r#"{"text": "PH"}"#),
            (JSON, r#"{"key": "see PH"}"#),
            (JSON, r#"{"key": ["PH"]}"#),
            (JSON, r#"{"issue": {"key": "PH"}}"#),
            (JSON, r#"[{"key": "PH"}]"#),
            (JSON, r#"{"key": "PH"} and more"#),
            (JSON, r#"{"text": "\",\"key\":\"PH"}"#),
            (FORM, r#"{"text": "&key=PH&"}"#),
            (FORM, "<text>&key=PH&</text>"),
            (FORM, "text=a;key=PH"),
            (FORM, "text=a%26key=PH"),
            ("text/plain", "key=PH"),
            (
                "application/json\r\nContent-Type: text/plain",
                r#"{"key": "PH"}"#,
            ),
            (
                "application/json\r\nContent-Encoding: br",
                r#"{"key": "PH"}"#,
            ),
        ] {
            let body = body.replace("PH", &token);
            prober.post(URL, kind, &body);
            assert_eq!(world.last_body(), body);
        }
        serve.wait_for_stderr(
            "in a body, where it was not replaced; if it belongs there, set field = \"text\"",
        );

        let before = world.requests();
        for (url, why) in [
            ("https://api.test/v1/x?q=PH", r#"set field = \"q\""#),
            ("https://api.test/v1/x?key=PH&q=PH", "in the URL"),
            ("https://api.test/v1/x?key=PH.", "in the URL"),
            ("https://api.test/v1/PH?key=PH", "in the URL"),
            ("https://api.test/v2/x?key=PH", "do not cover"),
        ] {
            assert_contains(&prober.fetch("GET", &url.replace("PH", &token), ""), why);
        }
        let body = format!("key={token}");
        assert_contains(
            &prober.post("https://api.test/v2/", FORM, &body),
            "do not cover",
        );
        let mut other = Prober(serve.client("t"));
        let stolen = other.fetch("GET", &format!("{URL}?{body}"), "");
        assert_contains(&stolen, "another program");
        assert_eq!(world.requests(), before);
        other.post(URL, FORM, &body);
        assert_eq!(world.last_body(), body);
    });
}

#[test]
fn a_secret_without_a_field_gets_a_notice_that_names_it() {
    sealed(|world| {
        let (serve, mut prober) = world.serve("['api.test']", "");
        let body = json!({"api_key": prober.env("TOKEN")}).to_string();
        prober.post(URL, JSON, &body);
        assert_eq!(world.last_body(), body);
        serve.wait_for_stderr("set field = \"api_key\"");
    });
}

#[test]
fn a_body_too_large_to_look_into_is_refused_only_with_the_placeholder() {
    sealed(|world| {
        let (_serve, mut prober) = world.serve(HOSTS, "[limits]\nrequest_bytes = 20000");
        let token = prober.env("TOKEN");
        for (start, reply) in [
            (&*token, "limits.request_bytes"),
            ("none", "of 30009 bytes"),
        ] {
            let headers = format!(
                "Content-Type: {FORM}\r\nContent-Length: {}\r\n",
                start.len() + 30005
            );
            prober.send("POST", URL, &headers, &format!("key={start}&"));
            prober
                .call("write", json!({"bytes": "78", "times": 30000}))
                .unwrap();
            assert_contains(&prober.say("", "<end>"), reply);
        }
    });
}
