//! Runs a script by walking its tree.

use std::collections::HashMap;

use syscap::Label;

use crate::parse::{Function, Node};

const DEEPEST_CALL: usize = 2000;

pub struct Machine<'a> {
    pub file: &'a str,
    pub functions: &'a HashMap<&'a str, Function<'a>>,
    pub depth: usize,
}

/// Why a function's body ended early.
enum Exit {
    Return(i64),
    Error(String),
}

impl Machine<'_> {
    pub fn call(&mut self, name: &str, mut variables: Vec<i64>) -> Result<i64, String> {
        let function =
            self.functions.get(name).ok_or_else(|| format!("there is no function {name}"))?;
        if variables.len() != function.parameters {
            return Err(format!("{name} takes {} arguments", function.parameters));
        }
        if self.depth == DEEPEST_CALL {
            return Err(format!("calls are over {DEEPEST_CALL} deep"));
        }
        variables.resize(function.variables, 0);
        self.depth += 1;
        let result = Label::new(name, self.file, function.line)
            .within(|| self.value(&function.body, &mut variables));
        self.depth -= 1;
        match result {
            Ok(value) | Err(Exit::Return(value)) => Ok(value),
            Err(Exit::Error(error)) => Err(error),
        }
    }

    fn value(&mut self, node: &Node<'_>, variables: &mut [i64]) -> Result<i64, Exit> {
        Ok(match node {
            Node::Number(number) => *number,
            Node::Get(variable) => variables[*variable],
            Node::Set(variable, value) => {
                variables[*variable] = self.value(value, variables)?;
                0
            }
            Node::Operation(apply, operands) => {
                let (left, right) =
                    (self.value(&operands[0], variables)?, self.value(&operands[1], variables)?);
                apply(left, right)
                    .ok_or_else(|| Exit::Error("overflow, or division by zero".into()))?
            }
            Node::Call(name, arguments) => {
                let arguments = arguments
                    .iter()
                    .map(|it| self.value(it, variables))
                    .collect::<Result<_, _>>()?;
                self.call(name, arguments).map_err(Exit::Error)?
            }
            Node::Block(nodes) => {
                nodes.iter().try_fold(0, |_, node| self.value(node, variables))?
            }
            Node::If(parts) => match self.value(&parts[0], variables)? {
                0 => 0,
                _ => self.value(&parts[1], variables)?,
            },
            Node::While(parts) => {
                while self.value(&parts[0], variables)? != 0 {
                    self.value(&parts[1], variables)?;
                }
                0
            }
            Node::Return(value) => return Err(Exit::Return(self.value(value, variables)?)),
        })
    }
}
