//! The source of a program: the macros that fit a template in opencl/tensor to its statements and operands.

use std::hash::{Hash, Hasher};

use super::map::Map;
use super::operand::{Role, Step};
use super::reduce::Fold;
use super::types::Type;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Template {
    /// On a GPU, a work-item takes `turns` places.
    Map { turns: usize },
    /// `element` is folded, and the map's statements finish. `is_along` matters only on a CPU.
    Reduce { fold: Fold, element: &'static str, lanes: usize, is_along: bool },
}

/// All that a program depends on. Sizes, steps and numbers are not among it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NetworkSpec {
    pub map: Map,
    pub template: Template,
    /// What is computed in.
    pub ty: Type,
    pub index: Type,
    pub rank: usize,
    pub roles: Vec<Role>,
}

/// Every launch looks its recipe up, so the long texts are left out.
impl Hash for NetworkSpec {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.map.statements.len(), self.map.statements.get(..24), self.map.inputs.len(), self.ty)
            .hash(hasher);
    }
}

impl NetworkSpec {
    pub fn kernel_name(&self) -> &'static str {
        if matches!(self.template, Template::Map { .. }) { "map" } else { "reduce" }
    }

    pub fn has_f64(&self) -> bool {
        let is_f64 =
            |role: &Role| matches!(role, Role::Element { ty: Type::F64, .. } | Role::Whole(Type::F64));
        self.ty == Type::F64 || self.roles.iter().any(is_f64)
    }

    pub fn can_fail(&self) -> bool {
        let element = if let Template::Reduce { element, .. } = self.template { element } else { "" };
        [self.map.statements, element, self.map.functions].iter().any(|text| mentions(text, "FAIL"))
    }

    /// The number of operands that move with the places. An array in OpenCL C cannot be empty.
    pub fn walked(&self) -> usize {
        self.roles.iter().filter(|role| role.is_walked()).count().max(1)
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
        .filter(|word| !word.is_empty())
}

fn mentions(text: &str, name: &str) -> bool {
    words(text).any(|word| word == name)
}

/// An operand as the source knows it. `number` counts all operands, and `slot` those that are walked.
struct Named<'a> {
    name: &'a str,
    role: Role,
    number: usize,
    slot: usize,
}

impl Named<'_> {
    fn parameter(&self) -> String {
        let number = self.number;
        match self.role {
            Role::Element { .. } | Role::Whole(_) => format!(" MEMORY({number})"),
            Role::Scalar => format!(", const T number{number}"),
            Role::Size => format!(", const index_t number{number}"),
            Role::Long => format!(", const long number{number}"),
            Role::Position | Role::Absent => String::new(),
        }
    }

    fn variable(&self) -> &'static str {
        match self.role {
            Role::Element { ty, is_raw: true, .. } => ty.variable(),
            Role::Size | Role::Position => "index_t",
            Role::Long => "long",
            _ => "T",
        }
    }

    fn expected_step(&self) -> String {
        match self.role {
            Role::Element { step: Step::Zero, .. } => "0".into(),
            Role::Element { step: Step::One, .. } => "1".into(),
            _ => format!("STEP({})", self.slot),
        }
    }

    fn step_check(&self) -> String {
        let check = || format!("STEP({}) == {} && ", self.slot, self.expected_step());
        self.role.is_walked().then(check).unwrap_or_default()
    }

    fn offset(&self) -> String {
        format!("AT({}, {})", self.slot, self.expected_step())
    }

    fn converted(&self, value: &str) -> String {
        if self.variable() == "T" { format!("TO_T({value})") } else { value.into() }
    }

    fn read(&self) -> String {
        let value = match self.role {
            Role::Element { ty, .. } => {
                self.converted(&format!("LOAD_{ty}({}, {})", self.number, self.offset()))
            }
            Role::Position => self.offset(),
            Role::Absent => "0".into(),
            Role::Whole(_) => return String::new(),
            Role::Scalar | Role::Size | Role::Long => format!("number{}", self.number),
        };
        format!("const {} {} = {value}; ", self.variable(), self.name)
    }

    fn write(&self, value: &str) -> String {
        let Role::Element { ty, .. } = self.role else { return String::new() };
        format!("STORE_{ty}({}, {}, {}); ", self.number, self.offset(), self.converted(value))
    }

    fn macros(&self) -> String {
        let Self { name, number, .. } = self;
        let presence = format!("#define has_{name} {}\n", u8::from(self.role != Role::Absent));
        let Role::Whole(ty) = self.role else { return presence };
        format!(
            "{presence}#define {name}(at) LOAD_{ty}({number}, at)\n\
             #define set_{name}(at, value) STORE_{ty}({number}, at, value)\n"
        )
    }
}

fn each<'a>(operands: &[Named<'a>], text: impl Fn(&Named<'a>) -> String) -> String {
    operands.iter().map(text).collect()
}

/// On one line, as a macro needs. Text without a semicolon is an expression for `target`.
fn statements(text: &str, target: &str) -> String {
    let lines: Vec<_> = text.lines().filter_map(|line| line.split("//").next()).collect();
    if text.contains(';') { lines.join(" ") } else { format!("{target} = {}", lines.join(" ")) }
}

fn limits(ty: Type) -> (String, String) {
    match ty.range() {
        Some((least, greatest)) => (format!("({} - 1)", least + 1), greatest.to_string()),
        None => ("-INFINITY".into(), "INFINITY".into()),
    }
}

/// `threads` is the size of a work-group, except on a CPU.
pub fn text(spec: &NetworkSpec, threads: Option<usize>) -> String {
    let NetworkSpec { map, ty, .. } = *spec;
    let names: Vec<_> = words(map.outputs).chain(words(map.inputs)).collect();
    assert_eq!(names.len(), spec.roles.len(), "the operands of `{}` are {names:?}", map.statements);
    let named = |(number, (&name, &role))| {
        let slot = spec.roles[..number].iter().filter(|role: &&Role| role.is_walked()).count();
        Named { name, role, number, slot }
    };
    let operands: Vec<_> = names.iter().zip(&spec.roles).enumerate().map(named).collect();
    let (outputs, inputs) = operands.split_at(words(map.outputs).count());

    let read = |text| {
        let is_used = |name| mentions(text, name) || mentions(map.functions, name);
        each(inputs, |input| if is_used(input.name) { input.read() } else { String::new() })
    };
    let declared = each(outputs, |output| match output.role {
        Role::Whole(_) => String::new(),
        _ => format!("{} {} = 0; ", output.variable(), output.name),
    });
    let (read_all, body) = (read(map.statements) + &declared, statements(map.statements, names[0]));
    let faults = if spec.can_fail() { " MEMORY(_faults)" } else { "" };
    let (lowest, highest) = limits(ty);
    let flag = |is_set| u8::from(is_set).to_string();
    let mut macros = vec![
        ("T", ty.variable().into()),
        ("IS_REAL", flag(ty.is_real())),
        ("IS_DOUBLE", flag(ty == Type::F64)),
        ("IS_BOOL", flag(ty == Type::Bool)),
        ("LOWEST", format!("((T){lowest})")),
        ("HIGHEST", format!("((T){highest})")),
        ("index_t", spec.index.variable().into()),
        ("ON_CPU", flag(threads.is_none())),
        // Or a driver may give a kernel so many registers that it takes only smaller groups.
        (
            "WHOLE_GROUPS",
            threads
                .map(|all| format!("__attribute__((reqd_work_group_size({all}, 1, 1)))"))
                .unwrap_or_default(),
        ),
        ("RANK", spec.rank.to_string()),
        ("WALKED", spec.walked().to_string()),
        ("PARAMETERS", each(&operands, Named::parameter) + faults),
        ("STEPS_ARE_EXPECTED", each(&operands, Named::step_check) + "true"),
        ("WRITE", each(outputs, |output| output.write(output.name))),
    ];
    let fold_name;
    let template = match spec.template {
        Template::Map { turns } => {
            let held = |output: &Named| format!("held{}[turn]", output.number);
            let hold = |output: &Named| match output.role {
                Role::Element { .. } => format!("{} = {}; ", held(output), output.name),
                _ => String::new(),
            };
            macros.extend([
                ("READ", read_all),
                ("STATEMENTS", body),
                ("TURNS", turns.to_string()),
                (
                    "DECLARE_HELD",
                    each(outputs, |output| format!("{} held{}[TURNS]; ", output.variable(), output.number)),
                ),
                ("HOLD", each(outputs, hold)),
                ("WRITE_HELD", each(outputs, |output| output.write(&held(output)))),
            ]);
            include_str!("../../opencl/tensor/map.cl")
        }
        Template::Reduce { fold, element, lanes, is_along } => {
            fold_name = format!("FOLD_{fold:?}");
            macros.extend([
                (fold_name.as_str(), String::new()),
                ("READ_FOR_ELEMENT", read(element)),
                ("ELEMENT", statements(element, "value")),
                ("READ_FOR_FINISH", read_all),
                ("FINISH", body),
                ("LANES", lanes.to_string()),
                ("ALONG", flag(is_along)),
            ]);
            include_str!("../../opencl/tensor/reduce.cl")
        }
    };
    let macros: String = macros.iter().map(|(name, text)| format!("#define {name} {text}\n")).collect();
    [
        &macros,
        include_str!("../../opencl/tensor/walk.cl"),
        include_str!("../../opencl/tensor/functions.cl"),
        map.functions,
        &each(&operands, Named::macros),
        template,
    ]
    .concat()
}
