//! The methods that mcp-valet knows by name.

macro_rules! methods {
    ($($variant:ident $name:literal,)*) => {
        /// A message's method, which is read once, when the message is parsed.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum Method {
            $($variant,)*
            /// Any other name, or none, as in a response.
            Other,
        }

        impl Method {
            pub(crate) fn named(name: &str) -> Self {
                match name {
                    $($name => Self::$variant,)*
                    _ => Self::Other,
                }
            }

            /// Empty for [`Self::Other`].
            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Other => "",
                }
            }

            /// Whether a known method has this name in another case.
            pub(crate) fn resembles_one(name: &str) -> bool {
                [$($name),*].iter().any(|known| known.eq_ignore_ascii_case(name))
            }
        }
    };
}

methods! {
    Initialize "initialize",
    Discover "server/discover",
    Ping "ping",
    SetLevel "logging/setLevel",
    ListTools "tools/list",
    CallTool "tools/call",
    ListPrompts "prompts/list",
    GetPrompt "prompts/get",
    ListResources "resources/list",
    ListTemplates "resources/templates/list",
    ReadResource "resources/read",
    Subscribe "resources/subscribe",
    Unsubscribe "resources/unsubscribe",
    Listen "subscriptions/listen",
    Complete "completion/complete",
    GetTask "tasks/get",
    TaskResult "tasks/result",
    UpdateTask "tasks/update",
    CancelTask "tasks/cancel",
    ListTasks "tasks/list",
    Elicit "elicitation/create",
    Sample "sampling/createMessage",
    ListRoots "roots/list",
    Initialized "notifications/initialized",
    Cancelled "notifications/cancelled",
    Progress "notifications/progress",
    Log "notifications/message",
    RootsChanged "notifications/roots/list_changed",
    ToolsChanged "notifications/tools/list_changed",
    PromptsChanged "notifications/prompts/list_changed",
    ResourcesChanged "notifications/resources/list_changed",
    ResourceUpdated "notifications/resources/updated",
    Acknowledged "notifications/subscriptions/acknowledged",
    TaskStatus "notifications/tasks/status",
    TaskChanged "notifications/tasks",
}

impl Method {
    /// One of the lists of what a server offers.
    pub(crate) fn is_list(self) -> bool {
        use Method::*;
        matches!(
            self,
            ListTools | ListPrompts | ListResources | ListTemplates
        )
    }

    /// A client's request about tasks.
    pub(crate) fn is_about_tasks(self) -> bool {
        use Method::*;
        matches!(
            self,
            GetTask | TaskResult | UpdateTask | CancelTask | ListTasks
        )
    }
}
