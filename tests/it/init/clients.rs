//! Each client's own format.

use serde_json::json;

use super::{init_from, sample, slugs};
use crate::support::assert_contains;

#[test]
fn claude_code() {
    let (file, ran, scratch) = init_from(".mcp.json", sample("claude-code.json"));
    assert_eq!(slugs(&file), ["github", "issues", "db", "old"]);
    assert_eq!(
        file["servers"]["github"],
        json!({"url": "https://api.github.example/mcp/", "headers": {"Authorization": "Bearer ${secret:github_token}"},
               "lazy": true, "allow": ["risk:read"], "default": "confirm"})
    );
    assert_eq!(
        file["secrets"]["github_token"],
        json!({"env": "GITHUB_TOKEN"})
    );
    assert_eq!(
        file["servers"]["issues"]["url"],
        "https://issues.example/mcp"
    );
    let db = &file["servers"]["db"];
    assert_eq!(
        db["args"],
        json!([scratch.path("tools/db.js"), "--pool", "4"])
    );
    assert_eq!(
        db["env"],
        json!({"DATABASE_URL": "postgres://app:${secret:pgpassword}@db.example/app", "LOG_LEVEL": "info"})
    );
    assert_eq!(db["pass_env"], json!(["AWS_REGION"]));
    assert_contains(&ran.stdout, "export GITHUB_TOKEN=...");
    assert_eq!(file["servers"]["old"]["url"], "https://old.example/sse");
    assert_contains(&ran.stderr, ".mcp.json still holds a secret");
}

#[test]
fn claude_desktop() {
    let path = "../home/Library/Application Support/Claude/claude_desktop_config.json";
    let (file, ran, _) = init_from(path, sample("claude-desktop.json"));
    let servers = &file["servers"];
    assert_eq!(
        slugs(&file),
        ["Google-Maps", "github", "postgres", "filesystem", "remote"]
    );
    assert_eq!(servers["github"]["args"][8], "APP_SECRET");
    assert_eq!(
        servers["github"]["env"]["APP_SECRET"],
        "${secret:app_secret}"
    );
    assert_eq!(servers["github"]["env"]["GITHUB_TOOLSETS"], "repos,issues");
    assert_eq!(servers["postgres"]["args"][2], "${secret:postgres_secret}");
    assert_eq!(servers["filesystem"]["args"][2], "/Users/zoë/My Documents");
    assert_eq!(servers["filesystem"]["args"][3], "C:\\Users\\zoë");
    assert_eq!(
        servers["remote"]["headers"]["Authorization"],
        "Bearer ${secret:remote_token}"
    );
    assert_contains(
        &ran.stderr,
        "~/Library/Application Support/Claude/claude_desktop_config.json still holds",
    );
    assert_contains(
        &ran.stderr,
        "(Google Maps: GOOGLE_MAPS_API_KEY, github: APP_SECRET, postgres: an argument, remote: Authorization)",
    );
}

#[test]
fn cursor() {
    let (file, ran, scratch) = init_from(".cursor/mcp.json", sample("cursor.json"));
    assert_eq!(slugs(&file), ["stripe", "zaps", "search", "notes"]);
    assert_eq!(
        file["servers"]["stripe"]["args"],
        json!(["-y", "@stripe/mcp", "--tools=all"])
    );
    assert_eq!(
        file["servers"]["stripe"]["env"]["STRIPE_SECRET_KEY"],
        "${secret:stripe_secret_key}"
    );
    assert_eq!(
        file["servers"]["zaps"]["url"],
        "https://zaps.example/api/mcp/s/${secret:zaps_key}/mcp"
    );
    assert_eq!(
        file["servers"]["notes"]["command"],
        json!(scratch.root().join("home/bin/notes"))
    );
    assert_eq!(
        file["servers"]["notes"]["args"],
        json!([scratch.path("notes")])
    );
    assert_contains(&ran.stderr, "zaps: its URL, search: apiKey, retired: TOKEN");
}

#[test]
fn vs_code() {
    let (file, ran, _) = init_from(".vscode/mcp.json", sample("vscode.jsonc"));
    assert_eq!(slugs(&file), ["Perplexity-Ask", "workspace-mcp"]);
    assert_eq!(file["secrets"]["perplexity_key"]["env"], "PERPLEXITY_KEY");
    assert_eq!(file["secrets"].as_object().unwrap().len(), 1);
    assert_eq!(file["servers"]["workspace-mcp"]["allow_http"], true);
    assert_contains(&ran.stderr, "only its own client can fill in");
    assert!(!ran.stderr.contains("still holds"), "{}", ran.stderr);
}

#[test]
fn codex() {
    let (mut file, _, _) = init_from("../home/.codex/config.toml", sample("codex.toml"));
    // Whether it can be limited depends on the host.
    let context7 = file["servers"]["context7"].as_object_mut().unwrap();
    context7.remove("network");
    assert_eq!(
        file["servers"],
        json!({
            "context7": {
                "command": "npx", "args": ["-y", "@upstash/context7-mcp"],
                "env": {"DEFAULT_MINIMUM_TOKENS": "6000", "CONTEXT7_API_KEY": "${secret:context7_api_key}"}, "pass_env": ["HTTPS_PROXY"],
                "startup_timeout_seconds": 20, "lazy": true, "allow": ["risk:read"], "deny": ["purge"], "default": "confirm",
            },
            "figma-design": {
                "url": "https://figma.example/mcp", "call_timeout_seconds": 45, "required": true,
                "headers": {"X-Figma-Region": "us-east-1", "X-Team-Key": "${secret:figma_team_key}",
                            "Authorization": "Bearer ${secret:figma_oauth_token}"},
                "confirm": ["get_file", "post_comment"], "lazy": true, "default": "deny",
            },
        })
    );
}

#[test]
fn gemini_cli() {
    let (file, _, _) = init_from(".gemini/settings.json", sample("gemini.json"));
    let tools = &file["servers"]["tools"];
    assert_eq!(
        tools["env"],
        json!({"API_KEY": "${secret:my_api_token}", "GOOGLE_APPLICATION_CREDENTIALS": "/etc/keys/robot.json"})
    );
    assert_eq!(
        (&tools["cwd"], &tools["deny"]),
        (&json!("./mcp-servers/python"), &json!(["drop_table"]))
    );
    assert_eq!(
        file["servers"]["wiki"]["headers"]["Authorization"],
        "Bearer ${secret:wiki_token}"
    );
}

#[test]
fn opencode() {
    let (file, _, _) = init_from("opencode.jsonc", sample("opencode.jsonc"));
    assert_eq!(slugs(&file), ["sentry", "jira"]);
    assert_eq!(
        file["secrets"]["sentry_token"],
        json!({"file": "~/.secrets/sentry"})
    );
    // Whether it is bound depends on the host.
    assert_eq!(file["secrets"]["jira_api_token"]["env"], "JIRA_API_TOKEN");
    assert_eq!(file["secrets"].as_object().unwrap().len(), 2);
    assert_eq!(file["servers"]["jira"]["args"], json!(["mcp-atlassian"]));
}
