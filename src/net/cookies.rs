//! The cookies of one origin, such as the one by which a load balancer finds a session's machine.

use std::time::{Duration, SystemTime};

use hyper::header::{COOKIE, HeaderMap, HeaderValue, SET_COOKIE};

/// The least that RFC 6265 asks a client to keep.
const COUNT: usize = 50;
const BYTES: usize = 4096;

/// `Domain` and `Path` are not read: every cookie goes back to the origin that set it.
#[derive(Default)]
pub(crate) struct Cookies(Vec<Cookie>);

struct Cookie {
    name: String,
    value: String,
    expires: Option<SystemTime>,
}

impl Cookies {
    pub(crate) fn keep(&mut self, response: &HeaderMap) {
        for cookie in response
            .get_all(SET_COOKIE)
            .iter()
            .filter_map(Cookie::parse)
        {
            self.0.retain(|old| old.name != cookie.name);
            if self.0.len() == COUNT {
                self.0.remove(0);
            }
            self.0.push(cookie);
        }
    }

    /// A cookie that the request has already stands.
    pub(crate) fn add_to(&mut self, request: &mut HeaderMap) {
        self.0
            .retain(|cookie| cookie.expires.is_none_or(|end| end > SystemTime::now()));
        if self.0.is_empty() {
            return;
        }
        let own = request.get(COOKIE).map(HeaderValue::as_bytes);
        let is_own = |name: &str| {
            let mut pairs = own.unwrap_or_default().split(|&byte| byte == b';');
            pairs.any(|pair| {
                let rest = pair.trim_ascii().strip_prefix(name.as_bytes());
                rest.is_some_and(|rest| rest.starts_with(b"="))
            })
        };
        let kept = self.0.iter().filter(|cookie| !is_own(&cookie.name));
        let kept = kept.map(|Cookie { name, value, .. }| format!("{name}={value}").into_bytes());
        let all = Vec::from_iter(own.map(<[u8]>::to_vec).into_iter().chain(kept));
        if let Ok(mut all) = HeaderValue::from_bytes(&all.join(&b"; "[..])) {
            all.set_sensitive(true);
            request.insert(COOKIE, all);
        }
    }
}

impl Cookie {
    fn parse(header: &HeaderValue) -> Option<Self> {
        let text = header.to_str().ok().filter(|text| text.len() <= BYTES)?;
        let mut pairs = text.split(';').map(|pair| {
            let (name, value) = pair.split_once('=')?;
            Some((name.trim(), value.trim()))
        });
        let (name, value) = pairs.next()?.filter(|(name, _)| !name.is_empty())?;
        let attribute = |wanted: &str| {
            let mut attributes = pairs.clone().flatten();
            Some(
                attributes
                    .find(|(name, _)| name.eq_ignore_ascii_case(wanted))?
                    .1,
            )
        };
        let expires = match attribute("max-age").and_then(|age| age.parse::<i64>().ok()) {
            Some(age) => SystemTime::now().checked_add(Duration::from_secs(age.max(0) as u64)),
            None => attribute("expires")
                .and_then(|date| httpdate::parse_http_date(&date.replace('-', " ")).ok()),
        };
        Some(Self {
            name: name.into(),
            value: value.into(),
            expires,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(set: &[&str]) -> String {
        let mut cookies = Cookies::default();
        let set = set.iter().map(|line| (SET_COOKIE, line.parse().unwrap()));
        cookies.keep(&set.collect());
        let mut request = HeaderMap::from_iter([(COOKIE, HeaderValue::from_static("own=1"))]);
        cookies.add_to(&mut request);
        request[COOKIE].to_str().unwrap().into()
    }

    #[test]
    fn cookies_are_replaced_deleted_and_bounded() {
        let set = ["a=1; Path=/", "b=x=y", "a=2; Secure", "own=2", "junk", "=1"];
        assert_eq!(sent(&set), "own=1; b=x=y; a=2");
        let past = "Expires=Thu, 01-Jan-1970 00:00:01 GMT";
        assert_eq!(sent(&["a=1", "a=; max-age=-1"]), "own=1");
        assert_eq!(sent(&["a=1", &format!("a=; {past}")]), "own=1");
        assert_eq!(sent(&[&format!("a=1; {past}; Max-Age=99")]), "own=1; a=1");
        let many = Vec::from_iter((0..99).map(|number| format!("c{number}=1")));
        let many = sent(&Vec::from_iter(many.iter().map(String::as_str)));
        assert_eq!(many.matches(';').count(), COUNT);
    }
}
