//! The Rust SDK's client, as test_sdk_clients.py describes it.

use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, ProgressNotificationParam,
    ProtocolVersion,
};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, NotificationContext, RequestContext};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{from_value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

struct Handler(UnboundedSender<Option<String>>);

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.capabilities = from_value(json!({"elicitation": {"form": {}}})).unwrap();
        info
    }

    async fn on_progress(
        &self,
        params: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        self.0.send(params.message).unwrap();
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let name = format!("{} Me.", json!(request)["message"].as_str().unwrap());
        Ok(ElicitResult::new(ElicitationAction::Accept).with_content(json!({"name": name})))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("give the URL")?;
    let config =
        StreamableHttpClientTransportConfig::with_uri(url).auth_header(std::env::var("BEARER")?);
    let lifecycle = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        legacy_version: Some(ProtocolVersion::V_2025_11_25),
    };
    let (sender, mut progress) = unbounded_channel();
    let transport = StreamableHttpClientTransport::from_config(config);
    let client = Handler(sender)
        .serve_with_lifecycle(transport, lifecycle)
        .await?;

    let call = json!({"name": "elicit", "arguments": {"text": "Who is there?"}});
    let result = json!(client.call_tool(from_value(call)?).await?);
    let version = client
        .peer_info()
        .ok_or("no handshake")?
        .protocol_version
        .clone();
    let report = json!({"version": version, "progress": [progress.recv().await],
        "text": result["content"][0]["text"]});
    println!("{report}");
    client.cancel().await?;
    Ok(())
}
