//! Random queries. Each is a function of a list of choices in which 0 is the simplest, so that a
//! failing one shrinks by making its choices smaller.

use itertools::Itertools;

pub const TABLES: usize = 3;
pub const COLUMNS: [(&str, Type); 7] = [
    ("k", Type::Integer),
    ("b", Type::Integer),
    ("m", Type::Decimal),
    ("s", Type::Text),
    ("c", Type::Text),
    ("d", Type::Date),
    ("x", Type::Float),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Type {
    Integer,
    Text,
    Decimal,
    Date,
    Float,
}

const TYPES: [Type; 8] =
    [Type::Integer, Type::Text, Type::Integer, Type::Text, Type::Integer, Type::Decimal, Type::Date, Type::Float];

impl Type {
    pub fn constants(self) -> &'static [&'static str] {
        match self {
            Self::Integer => &["1", "2", "3", "0", "-1", "7", "2147483647", "-2147483648", "9007199254740993"],
            Self::Text => &["'a'", "'A'", "'a '", "'b'", "''", "'ab'", "'ä'", "'Ä'", "'a''\\'", "'%'", "'1'"],
            Self::Decimal => &["1.00", "2.50", "-1.00", "0.00", "0.10", "3.00", "99999999.99"],
            Self::Date => &["'2024-02-29'", "'2024-03-01'", "'1999-12-31'", "'1000-01-01'", "'9999-12-31'"],
            Self::Float => &["1", "0.1", "2.5", "-1", "0", "1e300"],
        }
    }
}

type Scope = Vec<(String, Type)>;

pub struct Generator<'a> {
    choices: std::slice::Iter<'a, u8>,
    names: usize,
}

/// A query in which `@n.` stands for the place of table reference `n`, and the settings to run it under.
pub struct Case {
    pub query: String,
    pub settings: String,
    pub places: Vec<usize>,
}

impl<'a> Generator<'a> {
    pub fn case(choices: &'a [u8], places: usize) -> Case {
        let mut generator = Self { choices: choices.iter(), names: 0 };
        let (strategy, cap) =
            (generator.pick(&["auto", "batches", "staged", "in_clause", "off"]), generator.pick(&[4500, 1, 2]));
        let settings = format!(
            "SET join_reduction = '{strategy}'; SET in_clause_max_keys = {cap}; SET threads = {}",
            generator.pick(&[1, 2, 4])
        );
        // Tables share a source more often than chance would have it.
        let home = generator.below(places);
        let places = (0..8).map(|_| [home, home, 0, generator.below(places)][generator.below(4)]).collect();
        let types = (0..=generator.below(3)).map(|_| generator.pick(&TYPES)).collect_vec();
        Case { query: generator.query(&types, 2, &Scope::new()), settings, places }
    }

    fn below(&mut self, bound: usize) -> usize {
        self.choices.next().map_or(0, |choice| usize::from(*choice) % bound)
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("r{}", self.names)
    }

    fn constant(&mut self, of: Type) -> String {
        let constant = self.pick(of.constants());
        match of {
            Type::Date => format!("DATE {constant}"),
            Type::Float => format!("CAST('{constant}' AS double precision)"),
            _ => format!("({constant})"),
        }
    }

    fn column(&mut self, of: Type, scope: &Scope) -> String {
        let columns = scope.iter().filter(|(_, own)| *own == of).map(|(name, _)| name.as_str()).collect_vec();
        if columns.is_empty() {
            format!("coalesce({0}, {0})", self.constant(of))
        } else {
            self.pick(&columns).to_owned()
        }
    }

    fn value(&mut self, of: Type, scope: &Scope, depth: usize) -> String {
        if depth == 0 || !self.one_in(3) {
            return self.column(of, scope);
        }
        let inner = self.value(of, scope, depth - 1);
        match (self.below(if of == Type::Integer { 8 } else { 7 }), of) {
            (7, _) => format!("CAST({} AS integer)", self.tests_of_one(scope)),
            (0, _) => format!("coalesce({inner}, {})", self.constant(of)),
            (1, _) => {
                format!("CASE WHEN {} THEN {inner} ELSE {} END", self.condition(scope, 0, 0), self.column(of, scope))
            }
            (2, _) => format!("nullif({inner}, {})", self.constant(of)),
            (3, Type::Integer) => format!("({inner} {} {})", self.pick(&["/", "%"]), self.pick(&["2", "3", "(-2)"])),
            (4, Type::Integer) => format!("CAST(extract(year FROM {}) AS integer)", self.column(Type::Date, scope)),
            (5, Type::Integer) => format!("CAST({} AS integer)", self.column(Type::Decimal, scope)),
            (_, Type::Integer) => {
                format!("(CAST({inner} AS bigint) {} {})", self.pick(&["+", "-", "*"]), self.pick(&["1", "2"]))
            }
            (3, Type::Text) => format!("{}({inner} /*fold*/)/*unfold*/", self.pick(&["lower", "upper"])),
            (4, Type::Text) => format!("substr({inner}, {}, 1)", self.pick(&[1, 2])),
            (5, Type::Text) => format!("CAST({} AS text)", self.column(Type::Integer, scope)),
            (_, Type::Text) => format!("({inner} || 'a')"),
            (3, Type::Decimal) => format!("({inner} * {})", self.column(Type::Decimal, scope)),
            (_, Type::Decimal) => format!("({inner} {} {})", self.pick(&["+", "-"]), self.column(Type::Integer, scope)),
            (_, Type::Date | Type::Float) => format!("greatest({inner}, {})", self.constant(of)),
        }
    }

    /// A type that can be compared with this one.
    fn comparable(&mut self, of: Type) -> Type {
        match of {
            Type::Integer | Type::Decimal | Type::Float if self.one_in(5) => {
                self.pick(&[Type::Integer, Type::Decimal, Type::Float])
            }
            same => same,
        }
    }

    /// Logic over several tests of one value, which an optimizer is tempted to merge.
    fn tests_of_one(&mut self, scope: &Scope) -> String {
        let of = self.pick(&TYPES);
        let subject = self.column(of, scope);
        self.logic(&subject, of, scope, 3)
    }

    fn operand(&mut self, of: Type, scope: &Scope) -> String {
        match self.below(8) {
            6 => self.column(of, scope),
            7 => format!("nullif({0}, {0})", self.constant(of)),
            _ => self.constant(of),
        }
    }

    fn logic(&mut self, subject: &str, of: Type, scope: &Scope, depth: usize) -> String {
        let (not, operator) = (self.pick(&["", "NOT "]), self.pick(&["=", "<>", "=", "<>", "<", "<=", ">", ">="]));
        if depth == 0 || self.below(4) == 0 {
            let [a, b] = [(); 2].map(|()| self.operand(of, scope));
            return match self.below(10) {
                0..=2 => format!("({subject} {operator} {a})"),
                3 => format!("({a} {operator} {subject})"),
                4 => format!("({subject} {not}BETWEEN {a} AND {b})"),
                5 => format!("({subject} IS {not}NULL)"),
                6 => self.pick(&["TRUE", "FALSE", "CAST(NULL AS boolean)"]).to_owned(),
                _ => {
                    format!("({subject} {not}IN ({}))", (0..=self.below(5)).map(|_| self.operand(of, scope)).join(", "))
                }
            };
        }
        let [a, b] = [(); 2].map(|()| self.logic(subject, of, scope, depth - 1));
        match self.below(13) {
            0..=2 => format!("({a} AND {b})"),
            3..=5 => format!("({a} OR {b})"),
            6 => format!("(NOT {a})"),
            7 => format!("({a} {} ({not}{a} {} {b}))", self.pick(&["AND", "OR"]), self.pick(&["AND", "OR"])),
            8 => format!("({a} IS {not}{})", self.pick(&["TRUE", "FALSE", "NULL"])),
            9 => format!("CASE WHEN {a} THEN {b} ELSE {} END", self.logic(subject, of, scope, 0)),
            10 => format!("CASE {subject} WHEN {} THEN {a} ELSE {b} END", self.operand(of, scope)),
            11 => format!("coalesce({a}, {b})"),
            _ => format!("({a} {} {b})", self.pick(&["=", "<>"])),
        }
    }

    fn condition(&mut self, scope: &Scope, depth: usize, subqueries: usize) -> String {
        if depth > 0 && self.one_in(6) {
            return self.tests_of_one(scope);
        }
        let of = self.pick(&TYPES);
        let (left, other) = (self.value(of, scope, depth), self.comparable(of));
        let (not, operator) = (self.pick(&["", "NOT "]), self.pick(&["=", "<>", "<", "<=", ">", ">="]));
        match self.below(if depth == 0 {
            7
        } else if subqueries == 0 {
            10
        } else {
            18
        }) {
            0 => format!("{left} IS {not}NULL"),
            1 | 2 => format!("{left} {operator} {}", self.constant(other)),
            3 => format!("{left} {operator} {}", self.value(other, scope, depth)),
            4 => {
                let list = (0..=self.below(5)).map(|_| self.constant(of)).join(", ");
                format!("{left} {not}IN ({list}{})", if self.one_in(5) { ", NULL" } else { "" })
            }
            5 => format!(
                "{} {not}LIKE {}",
                self.value(Type::Text, scope, depth),
                self.pick(&["'a%'", "'_'", "'%b'", "'\\%'", "'A_'", "'%'"])
            ),
            6 => format!(
                "({left} IS {not}DISTINCT FROM {})",
                if self.one_in(2) { self.constant(of) } else { self.column(of, scope) }
            ),
            7 => format!("NOT ({})", self.condition(scope, depth - 1, subqueries)),
            8 | 9 => format!(
                "({} {} {})",
                self.condition(scope, depth - 1, subqueries),
                self.pick(&["AND", "OR"]),
                self.condition(scope, depth - 1, subqueries)
            ),
            10 | 11 => format!("{left} {not}IN ({})", self.subquery(other, subqueries - 1, scope)),
            15 => format!("{left} {operator} {} ({})", self.pick(&["ANY", "ALL"]), self.subquery(other, 0, scope)),
            16 => format!("{left} {operator} {}", self.scalar(of, subqueries - 1, scope)),
            17 => format!("{not}EXISTS ({})", self.query(&[of], subqueries - 1, scope)),
            12 => {
                let (from, inner) = self.table();
                format!(
                    "{left} {operator} (SELECT {}({}) FROM {from})",
                    self.pick(&["min", "max"]),
                    self.column(of, &inner)
                )
            }
            _ => format!("{not}EXISTS ({})", self.select(&[Type::Integer], 0, scope)),
        }
    }

    fn subquery(&mut self, of: Type, depth: usize, outer: &Scope) -> String {
        let outer = if self.one_in(3) { outer } else { &Scope::new() };
        self.query(&[of], depth, outer)
    }

    /// A correlated subquery of one value.
    fn scalar(&mut self, of: Type, depth: usize, outer: &Scope) -> String {
        if self.one_in(2) {
            let (rows, order) = (self.query(&[of], depth, outer), self.pick(&["", " DESC"]));
            return format!("(SELECT c0 FROM ({rows}) {} ORDER BY 1{order} LIMIT 1)", self.name());
        }
        let (from, inner) = self.table();
        format!("(SELECT {} FROM {from} WHERE {})", self.aggregate(of, &inner), self.tie(outer, &inner))
    }

    /// What ties a subquery to the query around it.
    fn tie(&mut self, outer: &Scope, own: &Scope) -> String {
        if self.one_in(4) { self.condition(&[&outer[..], own].concat(), 1, 0) } else { self.equality(outer, own, true) }
    }

    fn table(&mut self) -> (String, Scope) {
        let (table, name) = (self.below(TABLES), self.name());
        let hint = if self.one_in(4) { "/*large*/" } else { "" };
        (
            format!("@{}.t{table}{hint} {name}", self.names % 8),
            COLUMNS.iter().map(|(column, of)| (format!("{name}.{column}"), *of)).collect(),
        )
    }

    fn relation(&mut self, depth: usize, left: &Scope) -> (String, Scope) {
        if depth == 0 || !self.one_in(4) {
            return self.table();
        }
        let types = [Type::Integer, Type::Text, self.pick(&TYPES)];
        let (lateral, left) = if !left.is_empty() && self.one_in(3) { ("LATERAL ", left) } else { ("", &Scope::new()) };
        let (query, name) = (self.query(&types, depth - 1, left), self.name());
        (
            format!("{lateral}({query}) {name}"),
            types.iter().enumerate().map(|(n, of)| (format!("{name}.c{n}"), *of)).collect(),
        )
    }

    fn equality(&mut self, left: &Scope, right: &Scope, null_safe: bool) -> String {
        let of = self.pick(&TYPES);
        let (other, operator) =
            (self.comparable(of), if null_safe && self.one_in(5) { "IS NOT DISTINCT FROM" } else { "=" });
        format!("({} {operator} {})", self.value(of, left, 1), self.value(other, right, 1))
    }

    fn from(&mut self, depth: usize) -> (String, Scope) {
        let (mut sql, mut scope) = self.relation(depth, &Scope::new());
        for _ in 0..self.pick(&[0, 1, 1, 1, 2]).min(depth + 1) {
            let kind = self.pick(&["", "", "", "LEFT ", "LEFT ", "RIGHT ", "FULL "]);
            let visible = if matches!(kind, "" | "LEFT ") { &scope } else { &Scope::new() };
            let (right, columns) = self.relation(depth, visible);
            let mut on = self.equality(&scope, &columns, kind != "FULL ");
            if self.one_in(5) {
                on = format!("{on} AND {}", self.equality(&scope, &columns, false));
            }
            scope.extend(columns);
            if self.one_in(4) {
                on = format!("{on} AND {}", self.condition(&scope, 1, 0));
            }
            sql = format!("{sql} {kind}JOIN {right} ON {on}");
        }
        (sql, scope)
    }

    fn aggregate(&mut self, of: Type, scope: &Scope) -> String {
        let (value, any) = (self.value(of, scope, 1), self.pick(&TYPES));
        let filter =
            if self.one_in(8) { format!(" FILTER (WHERE {})", self.condition(scope, 0, 0)) } else { String::new() };
        match (self.below(6), of) {
            (0 | 1, Type::Integer) => format!("count(*){filter}"),
            (2, Type::Integer) => {
                format!("count({}{}){filter}", self.pick(&["", "DISTINCT "]), self.value(any, scope, 1))
            }
            (3, Type::Integer) => format!("CAST(sum({value}){filter} AS bigint)"),
            (0 | 1, Type::Decimal) => format!("sum({}{value}){filter}", self.pick(&["", "", "DISTINCT "])),
            (2, Type::Decimal) => format!("round(avg({value}){filter}, 2)"),
            _ => format!("{}({value}){filter}", self.pick(&["min", "max"])),
        }
    }

    fn window(&mut self, of: Type, value: &str, scope: &Scope) -> String {
        let function = match (self.below(4), of) {
            (1, Type::Integer) => self.pick(&["rank()", "dense_rank()"]).to_owned(),
            (2, Type::Integer) => format!("count({value})"),
            (1 | 2, Type::Decimal) => format!("sum({value})"),
            _ => format!("{}({value})", self.pick(&["max", "min"])),
        };
        let mut keys = ["PARTITION BY", "ORDER BY"].map(|clause| {
            let of = self.pick(&TYPES);
            format!("{clause} {}", self.column(of, scope))
        });
        keys.iter_mut().skip(self.below(4)).take(1).for_each(String::clear);
        format!("{function} OVER ({})", keys.join(" "))
    }

    fn select(&mut self, types: &[Type], depth: usize, outer: &Scope) -> String {
        let (from, scope) = self.from(depth);
        let mut conditions = (0..self.pick(&[0, 1, 0, 1, 2])).map(|_| self.condition(&scope, 2, depth)).collect_vec();
        if depth > 0 && self.one_in(16) {
            let types = [(); 2].map(|()| self.pick(&TYPES));
            let parts = types.map(|of| self.column(of, &scope)).join(", ");
            conditions.push(format!("({parts}) IN ({})", self.query(&types, depth - 1, &Scope::new())));
        }
        if !outer.is_empty() {
            conditions.push(self.tie(outer, &scope));
        }
        let filter = if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) };
        let (groups, mut keys) = (self.one_in(3), Vec::new());
        let mut columns = Vec::new();
        for (n, of) in types.iter().enumerate() {
            let is_aggregate = groups && self.one_in(2);
            let value = match (is_aggregate, !groups && depth > 0 && self.one_in(10)) {
                (true, _) => self.aggregate(*of, &scope),
                (_, true) if *of == Type::Integer && self.one_in(2) => {
                    format!("CAST({} AS integer)", self.condition(&scope, 1, 1))
                }
                (_, true) => self.scalar(*of, depth - 1, &scope),
                _ => self.value(*of, &scope, 2),
            };
            if groups && !is_aggregate {
                keys.push(value.clone());
            }
            columns.push(match self.one_in(12) && !groups {
                true => format!("{} AS c{n}", self.window(*of, &value, &scope)),
                false => format!("{value} AS c{n}"),
            });
        }
        let mut rest =
            if keys.is_empty() { String::new() } else { format!(" GROUP BY {}", keys.iter().unique().join(", ")) };
        if groups && self.one_in(4) {
            rest = format!("{rest} HAVING {} > 1", self.aggregate(Type::Integer, &scope));
        }
        format!(
            "SELECT {}{} FROM {from}{filter}{rest}",
            if self.one_in(8) { "DISTINCT " } else { "" },
            columns.join(", ")
        )
    }

    fn query(&mut self, types: &[Type], depth: usize, outer: &Scope) -> String {
        let mut sql = self.select(types, depth, outer);
        if self.one_in(8) {
            sql = format!(
                "{sql} {} {}",
                self.pick(&["UNION ALL", "UNION", "INTERSECT", "EXCEPT", "EXCEPT ALL", "INTERSECT ALL"]),
                self.select(types, 0, outer)
            );
        }
        if self.one_in(5) {
            let order = (1..=types.len())
                .map(|n| format!("{n}{}", self.pick(&["", " DESC", " NULLS FIRST", " DESC NULLS LAST"])))
                .join(", ");
            sql = format!("{sql} ORDER BY {order} LIMIT {} OFFSET {}", self.pick(&[3, 1, 8]), self.pick(&[0, 0, 2]));
        }
        sql
    }
}
