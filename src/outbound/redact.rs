//! Masks credentials in response bodies. Error pages and debugging endpoints echo the request, and everyone who may
//! read the attempts sees the stored body.

use bytes::Bytes;

use crate::model::MASK;
use crate::model::subscription::Subscription;

/// A shorter value is hardly a credential, and would match ordinary text.
const MIN_SECRET_BYTES: usize = 8;

/// Masks those parts of the subscription's requests that the API shows as `***`.
pub fn mask_request_secrets(body: Bytes, Subscription { endpoint, rules, .. }: &Subscription) -> Bytes {
    if body.is_empty() {
        return body;
    }
    let target = endpoint.url.path_and_query();
    let (path, query) = target.split_once('?').unwrap_or((&target, ""));
    let headers = endpoint.headers.iter().map(|header| header.value.expose());
    // A receiver may quote the token of `Bearer <token>` alone, or one parameter, as it was sent or decoded.
    let words = headers.clone().flat_map(str::split_whitespace);
    let parameters = query.split('&').filter_map(|pair| Some(pair.split_once('=')?.1));
    let decoded = Vec::from_iter(url::form_urlencoded::parse(query.as_bytes()).map(|(_, value)| value));
    let wholes = headers.chain([query]).chain(rules.format.spec().has_secret_url_path.then_some(path));
    let secrets = wholes.chain(words).chain(parameters).chain(decoded.iter().map(|value| &**value));
    secrets.filter(|secret| secret.len() >= MIN_SECRET_BYTES).fold(body, mask)
}

/// Masks `secret`, and then its random-looking parts between punctuation. The parts catch a receiver that has escaped
/// the punctuation, as many JSON and HTML encoders do.
pub fn mask(body: Bytes, secret: &str) -> Bytes {
    let is_word = |part: &str| part.bytes().all(|byte| byte.is_ascii_lowercase());
    let parts = secret.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
    let parts = parts.filter(|part| part.len() >= MIN_SECRET_BYTES && *part != secret && !is_word(part));
    std::iter::once(secret).chain(parts).fold(body, mask_exactly)
}

/// Masks each occurrence of `secret`, and its start at the end of a body that was cut off there.
fn mask_exactly(body: Bytes, secret: &str) -> Bytes {
    let text = String::from_utf8_lossy(&body);
    let mut masked = text.replace(secret, MASK);
    let mut starts = (MIN_SECRET_BYTES..secret.len()).rev().filter_map(|length| secret.get(..length));
    if let Some(before) = starts.find_map(|start| masked.strip_suffix(start)) {
        masked = format!("{before}{MASK}");
    }
    if masked == text { body } else { masked.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_also_where_the_body_was_cut_off_and_other_bytes_stay() {
        let masked = |body: &'static [u8]| mask(Bytes::from_static(body), "0123456789ab");
        assert_eq!(masked(b"a 0123456789ab b 0123456789"), "a *** b ***");
        assert_eq!(masked(b"\xff 0123"), b"\xff 0123"[..]);
    }

    #[test]
    fn an_escaped_secret_is_masked_and_ordinary_words_are_not() {
        let body = br"services \/services\/T0\/abcDEF123\u002BJKL456mno==";
        let masked = mask(Bytes::from_static(body), "/services/T0/abcDEF123+JKL456mno==");
        assert_eq!(masked, r"services \/services\/T0\/***\u002B***==");
    }
}
