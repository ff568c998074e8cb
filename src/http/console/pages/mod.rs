//! The pages and their tabs. A new page is a file here with a [`Page`], its `mod` line, and its entry in [`PAGES`].

pub mod attempts;
pub mod catalogue;
pub mod event;
pub mod feeds;
pub mod overview;
pub mod parked;
pub mod search;
pub mod settings;
pub mod sign_in;
pub mod status;
pub mod subscription;
pub mod tokens;
pub mod verify;

use actix_web::web::ServiceConfig;

use super::visitor::Visitor;

/// In the order of the header's menu.
const PAGES: &[Page] = &[
    overview::PAGE,
    subscription::PAGE,
    feeds::PAGE,
    event::PAGE,
    catalogue::PAGE,
    verify::PAGE,
    tokens::PAGE,
    sign_in::PAGE,
];

/// A page, together with the pages and forms that belong to it.
pub struct Page {
    routes: fn(&mut ServiceConfig),
    /// Its link in the header, if this visitor has one. That grants nothing: the service checks each call's rights.
    menu_item: fn(&Visitor) -> Option<MenuItem>,
}

pub struct MenuItem {
    pub path: &'static str,
    pub text: String,
}

pub fn routes(app: &mut ServiceConfig) {
    for page in PAGES {
        (page.routes)(app);
    }
}

pub fn menu(visitor: &Visitor) -> impl Iterator<Item = MenuItem> {
    PAGES.iter().filter_map(|page| (page.menu_item)(visitor))
}
