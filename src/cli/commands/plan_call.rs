//! `plan --call`: what one call would get, and why.

use serde_json::json;
use serde_json::value::RawValue;

use crate::cli::{Failure, output};
use crate::config::{Config, Decision, Risk};
use crate::files::follow_links;
use crate::logins::{hints_of, is_named_as_a_read};
use crate::plan::{Consent, Granted, Hints, PlannedLogin, Verdict, plan};
use crate::text::harmless;
use crate::wire::{Field, Json, Message, quote};

pub(in crate::cli) fn run(
    config: &Config,
    [slug, tool, arguments]: [&str; 3],
    as_json: bool,
) -> Result<(), Failure> {
    let request = request(config, tool, arguments)?;
    let mut plan = plan(config);
    let mut notes = Vec::new();
    if plan.to_confirm().iter().any(|asked| asked.server == slug) {
        plan.answer(slug, Consent::Yes);
        notes.push("This is after the owner's yes to the whole server.".to_owned());
    }
    let granted = (plan.granted().iter()).find(|granted| granted.server().slug == slug);
    let withheld = (plan.withheld().iter()).find(|withheld| withheld.server == slug);
    let login = plan.logins().iter().find(|it| it.login.slug == slug);
    let (decision, rule) = match (granted, withheld) {
        _ if let Some(PlannedLogin { login, policy, .. }) = login => {
            let name = login.service.folded(tool);
            let verdict = policy.tool(&name, hints_of(is_named_as_a_read(login.service, &name)));
            (verdict.decision, verdict.rule.to_string())
        }
        (Some(granted), _) if granted.hosted() => {
            let verdict = decide(granted, tool, request.field(Field::Arguments), &mut notes);
            (verdict.decision, verdict.rule.to_string())
        }
        (Some(_), _) => (
            Decision::Allow,
            "the server is direct, so none of its calls is checked".into(),
        ),
        (_, Some(withheld)) => (
            Decision::Deny,
            format!("the server is withheld: {}", withheld.reason),
        ),
        (None, None) => {
            let slugs = Vec::from_iter(config.servers.iter().map(|server| server.slug.as_str()));
            return Err(Failure::usage(format!(
                "the attempt file has no server {slug:?}; it has: {}",
                slugs.join(", ")
            )));
        }
    };
    if as_json {
        return output::json(
            &json!({"server": slug, "tool": tool, "decision": decision, "rule": rule, "notes": notes}),
        );
    }
    output::say(&format!("{decision}: {}", harmless(&rule)))?;
    notes
        .iter()
        .try_for_each(|note| output::say(&harmless(note)))
}

/// The call as the endpoint would read it.
fn request(config: &Config, tool: &str, arguments: &str) -> Result<Message, Failure> {
    let unfit = |why: &dyn std::fmt::Display| {
        Failure::usage(format!(
            "--call takes the arguments as one JSON object, such as '{{\"repo\": \"api\"}}': {why}"
        ))
    };
    let arguments: &RawValue = serde_json::from_str(arguments).map_err(|error| unfit(&error))?;
    let request = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":{},"arguments":{arguments}}}}}"#,
        quote(tool)
    );
    match Message::from_client(request.into(), config.limits.nesting) {
        Ok(request) if request.field(Field::Arguments).is_object() => Ok(request),
        Ok(_) => Err(unfit(&"this is not an object")),
        Err(invalid) => Err(unfit(&invalid)),
    }
}

/// As the attempt's first call, to a tool without annotations. `notes` gets what could change that.
fn decide(granted: &Granted, tool: &str, arguments: Json<'_>, notes: &mut Vec<String>) -> Verdict {
    let policy = granted.policy();
    let with = |hints| {
        let mut breaches = Vec::new();
        for block in policy.restrictions(tool, hints) {
            breaches.extend(block.breaches(arguments, &follow_links));
            breaches.extend(block.spent(0));
        }
        policy.lowered(policy.tool(tool, hints), &breaches)
    };
    let verdict = with(Hints::default());
    for block in policy.restrictions(tool, Hints::default()) {
        let passes =
            block.breaches(arguments, &follow_links).is_empty() && block.spent(0).is_none();
        if passes && verdict.decision != Decision::Deny {
            notes.push(format!("It passes {}.", block.describe()));
        }
    }
    for class in Risk::ALL {
        let Verdict { decision, rule, .. } = with(Hints::of_class(class));
        if decision != verdict.decision {
            notes.push(format!(
                "If the server annotates the tool as {class}, {decision}: {rule}"
            ));
        }
    }
    verdict
}
