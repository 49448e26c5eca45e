//! Lets an option take an enum from a crate that does not depend on `clap`.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use strum::{EnumMessage, VariantArray};

/// Parses a variant by its name or an alias. The variant's doc comment is its help text.
pub fn choice<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + EnumMessage + Into<&'static str> + Copy + Send + Sync,
{
    let values = T::VARIANTS.iter().map(|&variant| {
        let name: &str = variant.into();
        let aliases = variant.get_serializations().iter().filter(|&&alias| alias != name);
        let value = PossibleValue::new(name).aliases(aliases);
        match variant.get_documentation() {
            Some(help) => value.help(help),
            None => value,
        }
    });
    PossibleValuesParser::new(values).map(|name| {
        let found =
            T::VARIANTS.iter().find(|variant| variant.get_serializations().contains(&&*name));
        *found.expect("clap accepts only the listed names")
    })
}
