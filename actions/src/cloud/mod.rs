mod kind;

pub use kind::CloudKind;
