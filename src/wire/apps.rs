//! MCP Apps (SEP-1865): a tool names a `ui://` resource, its page, which the client shows with the result.

use super::Json;

/// Where a tool names its page. The second place is deprecated, and the SDK still fills in both.
pub(crate) const PAGE_PATHS: [&[&str]; 2] = [
    &["_meta", "ui", "resourceUri"],
    &["_meta", "ui/resourceUri"],
];

pub(crate) fn is_page(uri: &str) -> bool {
    uri.starts_with("ui://")
}

pub(crate) fn page_at(tool: Json<'_>, path: &[&str]) -> Option<String> {
    let uri = path.iter().copied().fold(tool, Json::get).string()?;
    is_page(&uri).then(|| uri.into())
}

pub(crate) fn page(tool: Json<'_>) -> Option<String> {
    PAGE_PATHS.into_iter().find_map(|path| page_at(tool, path))
}

pub(crate) fn is_visible_to_apps(tool: Json<'_>) -> bool {
    let visibility = tool.get("_meta").get("ui").get("visibility");
    !visibility.exists() || visibility.items().iter().any(|who| who.is("app"))
}
