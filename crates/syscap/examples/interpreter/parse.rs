//! Parses the language: functions of integers, with variables, `if`, `while` and `return`.

use std::collections::HashMap;
use std::iter::Peekable;

pub struct Function<'a> {
    pub line: u32,
    pub parameters: usize,
    pub variables: usize,
    pub body: Node<'a>,
}

type Apply = fn(i64, i64) -> Option<i64>;

pub enum Node<'a> {
    Number(i64),
    Get(usize),
    Set(usize, Box<Self>),
    Operation(Apply, Box<[Self; 2]>),
    Call(&'a str, Vec<Self>),
    Block(Vec<Self>),
    If(Box<[Self; 2]>),
    While(Box<[Self; 2]>),
    Return(Box<Self>),
}

/// The binary operators, from the lowest precedence to the highest.
const OPERATORS: [&[(&str, Apply)]; 3] = [
    &[
        ("==", |a, b| Some((a == b).into())),
        ("<", |a, b| Some((a < b).into())),
        (">", |a, b| Some((a > b).into())),
    ],
    &[("+", i64::checked_add), ("-", i64::checked_sub)],
    &[("*", i64::checked_mul), ("/", i64::checked_div), ("%", i64::checked_rem)],
];

pub fn script(source: &str) -> Result<HashMap<&str, Function<'_>>, String> {
    let tokens = source
        .lines()
        .zip(1..)
        .flat_map(|(text, line)| tokens(text).map(move |token| (token, line)));
    let mut parser = Parser {
        tokens: tokens.collect::<Vec<_>>().into_iter().peekable(),
        line: 1,
        variables: Vec::new(),
    };
    let mut functions = HashMap::new();
    while parser.tokens.peek().is_some() {
        let (name, function) =
            parser.function().ok_or_else(|| format!("syntax error on line {}", parser.line))?;
        functions.insert(name, function);
    }
    Ok(functions)
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn tokens(mut line: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        line = line.trim_start();
        let len = match line.chars().next().filter(|&first| first != '#')? {
            first if is_word(first) => line.find(|next| !is_word(next)).unwrap_or(line.len()),
            _ if line.starts_with("==") => 2,
            first => first.len_utf8(),
        };
        let (token, rest) = line.split_at(len);
        line = rest;
        Some(token)
    })
}

struct Parser<'a> {
    tokens: Peekable<std::vec::IntoIter<(&'a str, u32)>>,
    /// The line of the last token.
    line: u32,
    /// The variables of the current function so far.
    variables: Vec<&'a str>,
}

impl<'a> Parser<'a> {
    fn take_if(&mut self, accepts: impl Fn(&str) -> bool) -> Option<&'a str> {
        let (token, line) = self.tokens.next_if(|(token, _)| accepts(token))?;
        self.line = line;
        Some(token)
    }

    fn take(&mut self, wanted: &str) -> Option<()> {
        self.take_if(|token| token == wanted).map(drop)
    }

    fn word(&mut self) -> Option<&'a str> {
        self.take_if(|token| token.starts_with(is_word))
    }

    /// Parses items up to the token `end`. Commas between the items are optional.
    fn list<T>(&mut self, end: &str, item: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        while self.take(end).is_none() {
            items.push(item(self)?);
            self.take(",");
        }
        Some(items)
    }

    fn function(&mut self) -> Option<(&'a str, Function<'a>)> {
        self.take("fn")?;
        let name = self.word()?;
        let line = self.line;
        self.take("(")?;
        self.variables = self.list(")", Self::word)?;
        let parameters = self.variables.len();
        let body = self.block()?;
        Some((name, Function { line, parameters, variables: self.variables.len(), body }))
    }

    fn block(&mut self) -> Option<Node<'a>> {
        self.take("{")?;
        self.list("}", Self::expression).map(Node::Block)
    }

    fn expression(&mut self) -> Option<Node<'a>> {
        self.operation(0)
    }

    fn operation(&mut self, level: usize) -> Option<Node<'a>> {
        let Some(operators) = OPERATORS.get(level) else { return self.operand() };
        let mut left = self.operation(level + 1)?;
        while let Some(&(_, apply)) = operators.iter().find(|(sign, _)| self.take(sign).is_some()) {
            left = Node::Operation(apply, [left, self.operation(level + 1)?].into());
        }
        Some(left)
    }

    fn operand(&mut self) -> Option<Node<'a>> {
        if self.take("(").is_some() {
            return self.expression().filter(|_| self.take(")").is_some());
        }
        Some(match self.word()? {
            "if" => Node::If([self.expression()?, self.block()?].into()),
            "while" => Node::While([self.expression()?, self.block()?].into()),
            "return" => Node::Return(self.expression()?.into()),
            digits if digits.starts_with(char::is_numeric) => Node::Number(digits.parse().ok()?),
            name if self.take("(").is_some() => Node::Call(name, self.list(")", Self::expression)?),
            name => {
                let variable =
                    self.variables.iter().position(|&known| known == name).unwrap_or_else(|| {
                        self.variables.push(name);
                        self.variables.len() - 1
                    });
                match self.take("=") {
                    Some(()) => Node::Set(variable, self.expression()?.into()),
                    None => Node::Get(variable),
                }
            }
        })
    }
}
