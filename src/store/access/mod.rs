//! Who may call, and the key that encrypts stored secrets.

pub mod key_check;
pub mod rekey;
pub mod seal;
pub mod sign_ins;
pub mod submissions;
pub mod tokens;
