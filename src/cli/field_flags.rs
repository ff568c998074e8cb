//! The flags of `hookrail subscription add` and `edit` that are made from the table of fields.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use crate::service::fields::{Field, Flag, Takes, Typed};

/// The flags that the help lists first, in this order. The others follow in the table's order.
const FIRST_IN_HELP: &[Field] = &[
    Field::Url,
    Field::Name,
    Field::Format,
    Field::Actions,
    Field::Projects,
    Field::RetryFirst,
    Field::RetryMax,
    Field::RetryLimit,
    Field::DisableAfter,
    Field::Headers,
    Field::Batch,
];

/// The flags that were given, each with its value.
pub struct FieldFlags(Vec<(Field, OsString)>);

impl FieldFlags {
    fn values(&self, field: Field) -> impl Iterator<Item = &OsStr> {
        self.0.iter().filter(move |(given, _)| *given == field).map(|(_, value)| value.as_os_str())
    }

    /// Returns the value of each repetition of a flag.
    pub fn texts(&self, field: Field) -> Vec<&str> {
        self.values(field).filter_map(OsStr::to_str).collect()
    }

    pub fn path(&self, field: Field) -> Option<&Path> {
        self.values(field).next().map(Path::new)
    }
}

impl Typed for FieldFlags {
    fn text(&self, field: Field) -> Option<&str> {
        self.texts(field).pop()
    }
}

fn argument(field: Field, Flag { long, takes, help }: Flag) -> Arg {
    let argument = Arg::new(field.name()).long(long).help(help);
    match takes {
        Takes::Text(name) => argument.value_name(name),
        Takes::Checked(name, check) => argument.value_name(name).value_parser(check),
        Takes::Texts(name) => argument.value_name(name).action(ArgAction::Append),
        Takes::File => argument.value_name("FILE").value_parser(value_parser!(PathBuf)),
        Takes::Switch => argument
            .value_name("BOOL")
            .value_parser(value_parser!(bool))
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true"),
    }
}

impl clap::Args for FieldFlags {
    fn augment_args(command: Command) -> Command {
        let others = Field::ALL.iter().filter(|field| !FIRST_IN_HELP.contains(field));
        let fields = FIRST_IN_HELP.iter().chain(others);
        command.args(fields.filter_map(|&field| Some(argument(field, field.spec().flag?))))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for FieldFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for &field in Field::ALL.iter().filter(|field| field.spec().flag.is_some()) {
            for value in matches.get_raw(field.name()).into_iter().flatten() {
                given.push((field, value.to_owned()));
            }
        }
        Ok(Self(given))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
