//! The console over plain HTTP, as a browser with scripts off uses it.

use serde_json::{Value, json};

use super::http::{self, Response};
use super::{Worker, assert_has};

pub struct Visitor<'a> {
    worker: &'a Worker,
    cookie: String,
    pub token: Value,
}

/// Opens a sign-in link, and presses its button.
pub fn use_link(worker: &Worker, link: &str) -> Response {
    let stranger = Visitor::stranger(worker);
    stranger.submit(&stranger.form(&link[link.find("/sign-in").unwrap()..], "/sign-in"))
}

pub fn unescaped(html: &str) -> String {
    html.replace("&quot;", "\"").replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

impl<'a> Visitor<'a> {
    /// A visitor who is not signed in.
    pub fn stranger(worker: &'a Worker) -> Self {
        Self { worker, cookie: "other=1".into(), token: Value::Null }
    }

    /// A visitor who is signed in with a new token.
    pub fn new(worker: &'a Worker, role: &str) -> Self {
        let token = worker.api().post("/tokens", json!({"name": "n", "role": role})).expect(201);
        Self { token: token.clone(), ..Self::by_link(worker, token["signInUrl"].as_str().unwrap()) }
    }

    pub fn in_portal(worker: &'a Worker, repository: &str, fields: Value) -> Self {
        let link = worker.api().post(&format!("/repositories/{repository}/portal"), fields).expect(201);
        Self::by_link(worker, link["url"].as_str().unwrap())
    }

    pub fn by_link(worker: &'a Worker, link: &str) -> Self {
        let answer = use_link(worker, link);
        let cookie = answer.headers.get("set-cookie").unwrap();
        assert!(
            cookie.contains("HttpOnly") && cookie.contains("SameSite=") && answer.headers.get("location") == Some("/")
        );
        assert_has(&use_link(worker, link).body, "has been used");
        Self { cookie: cookie.split(';').next().unwrap().to_owned(), ..Self::stranger(worker) }
    }

    /// `site` is the value of the `Sec-Fetch-Site` header.
    pub fn send(&self, method: &str, path: &str, site: &str, body: &str) -> Response {
        http::request(
            self.worker.address(),
            method,
            path,
            &[("Cookie", &self.cookie), ("Sec-Fetch-Site", site)],
            body.as_bytes(),
        )
        .unwrap()
    }

    pub fn get(&self, path: &str) -> Response {
        self.send("GET", path, "none", "")
    }

    /// The CSRF field that a form must carry, as `csrf=VALUE`.
    pub fn proof(&self) -> String {
        format!("csrf={}", &self.get("/").body.split("name=\"csrf\" value=\"").nth(1).unwrap()[..64])
    }

    /// Posts these fields as if from a page that has just been opened.
    pub fn post(&self, path: &str, fields: &str) -> Response {
        let mut body = url::form_urlencoded::Serializer::new(format!("{}&{fields}", self.proof()));
        if let Some((page, _)) = path.rsplit_once('/').filter(|_| path.starts_with("/subscriptions/")) {
            let page = self.get(page).body;
            let revision = page.split("name=\"revision\" value=\"").nth(1).and_then(|rest| rest.split('"').next());
            body.append_pair("revision", &unescaped(revision.unwrap_or_default()));
        }
        self.send("POST", path, "same-origin", &body.finish())
    }

    /// The first form on a page that posts to `action`, with the values that it shows.
    #[track_caller]
    pub fn form(&self, page: &str, action: &str) -> Form {
        Form::of(&self.get(page).body, action)
    }

    pub fn submit(&self, form: &Form) -> Response {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&form.fields).finish();
        self.send("POST", &form.action, "same-origin", &body)
    }

    /// The page that a submitted form leads to.
    pub fn follow(&self, form: &Form) -> String {
        let answer = self.submit(form);
        answer.headers.get("location").map_or(answer.body.clone(), |path| self.get(path).body)
    }
}

#[derive(Clone)]
pub struct Form {
    action: String,
    fields: Vec<(String, String)>,
}

impl Form {
    #[track_caller]
    pub fn of(page: &str, action: &str) -> Self {
        let attribute =
            |tag: &str, name: &str| Some(unescaped(tag.split_once(&format!(" {name}=\""))?.1.split('"').next()?));
        let start = format!("method=\"post\" action=\"{action}\"");
        let form = page.split_once(&start).unwrap_or_else(|| panic!("no form for {action} in {page}")).1;
        let (mut fields, mut select) = (Vec::<(String, String)>::new(), String::new());
        for (tag, after) in form.split("</form>").next().unwrap().split('<').filter_map(|it| it.split_once('>')) {
            let (name, value) =
                (attribute(tag, "name").unwrap_or_default(), attribute(tag, "value").unwrap_or_default());
            let is_unticked = (tag.contains("\"radio\"") || tag.contains("\"checkbox\"")) && !tag.contains(" checked");
            match tag.split(' ').next().unwrap() {
                "input" if !is_unticked => fields.push((name, value)),
                "textarea" => fields.push((name, unescaped(after).replace('\n', "\r\n"))),
                "select" => select = name,
                "option" if select.is_empty() => {}
                "option" if tag.contains(" selected") || fields.iter().all(|(name, _)| *name != select) => {
                    fields.retain(|(name, _)| *name != select);
                    fields.push((select.clone(), value));
                }
                _ => {}
            }
        }
        Self { action: action.into(), fields }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.fields.retain(|(field, _)| field != name);
        self.fields.push((name.into(), value.into()));
        self
    }
}
