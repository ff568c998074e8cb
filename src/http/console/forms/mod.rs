//! The forms that change a subscription, and the handling that all posted forms share.

pub mod confirm;
pub mod operations;
pub mod replay;
pub mod resend;
pub mod resubmit;
pub mod submit;
pub mod subscription_form;
