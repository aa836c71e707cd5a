//! How the tokens of well-known services start.

const PREFIXES: &str = "AIza AKIA ASIA ATATT ATATT3x CCIPAT_ SG. ctx7sk- dapi dop_v1_ eyJ fc- figd_ \
    ghp_ gho_ ghs_ ghu_ github_pat_ glpat- hf_ lin_api_ npm_ ntn_ pplx- pypi- rk_ rk_live_ rk_test_ \
    sbp_ secret_ sk- sk-ant- sk-ant-api03- sk-ant-oat01- sk-proj- sk_ sk_live_ sk_test_ sntrys_ \
    sntryu_ tvly- xapp- xoxb- xoxc- xoxd- xoxp- ya29.";

/// The longest start of `text` that says which kind of token follows.
pub(crate) fn prefix(text: &str) -> Option<&'static str> {
    let fitting = PREFIXES.split(' ').filter(|it| text.starts_with(it));
    fitting.max_by_key(|prefix| prefix.len())
}
