//! Runs a script by walking its tree.

use std::collections::HashMap;

use syscap::Label;

use crate::parse::{Function, Node};

const MAX_CALL_DEPTH: usize = 2000;

pub struct Interpreter<'a> {
    pub file: &'a str,
    pub functions: &'a HashMap<&'a str, Function<'a>>,
    pub depth: usize,
}

/// Why a function's body ended early.
enum Exit {
    Return(i64),
    Error(String),
}

impl Interpreter<'_> {
    pub fn call(&mut self, name: &str, mut variables: Vec<i64>) -> Result<i64, String> {
        let function =
            self.functions.get(name).ok_or_else(|| format!("there is no function {name}"))?;
        if variables.len() != function.parameters {
            return Err(format!("{name} takes {} arguments", function.parameters));
        }
        if self.depth == MAX_CALL_DEPTH {
            return Err(format!("calls are over {MAX_CALL_DEPTH} deep"));
        }
        variables.resize(function.variables, 0);
        self.depth += 1;
        let result = Label::new(name, self.file, function.line)
            .within(|| self.evaluate(&function.body, &mut variables));
        self.depth -= 1;
        match result {
            Ok(value) | Err(Exit::Return(value)) => Ok(value),
            Err(Exit::Error(error)) => Err(error),
        }
    }

    fn evaluate(&mut self, node: &Node<'_>, variables: &mut [i64]) -> Result<i64, Exit> {
        Ok(match node {
            Node::Number(number) => *number,
            Node::Get(variable) => variables[*variable],
            Node::Set(variable, value) => {
                variables[*variable] = self.evaluate(value, variables)?;
                0
            }
            Node::Operation(apply, operands) => {
                let left = self.evaluate(&operands[0], variables)?;
                let right = self.evaluate(&operands[1], variables)?;
                apply(left, right)
                    .ok_or_else(|| Exit::Error("overflow, or division by zero".into()))?
            }
            Node::Call(name, arguments) => {
                let arguments = arguments
                    .iter()
                    .map(|argument| self.evaluate(argument, variables))
                    .collect::<Result<_, _>>()?;
                self.call(name, arguments).map_err(Exit::Error)?
            }
            Node::Block(nodes) => {
                nodes.iter().try_fold(0, |_, node| self.evaluate(node, variables))?
            }
            Node::If(parts) => match self.evaluate(&parts[0], variables)? {
                0 => 0,
                _ => self.evaluate(&parts[1], variables)?,
            },
            Node::While(parts) => {
                while self.evaluate(&parts[0], variables)? != 0 {
                    self.evaluate(&parts[1], variables)?;
                }
                0
            }
            Node::Return(value) => return Err(Exit::Return(self.evaluate(value, variables)?)),
        })
    }
}
