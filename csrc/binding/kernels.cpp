// Registers a kernel for each row of the core's table, and finds its in-place and out= forms.
#include "binding/kernels.h"

#include <sstream>
#include <unordered_map>

#include "binding/boxed.h"
#include "binding/host.h"

namespace torch_tpu {
namespace {

using torch::jit::Stack;

// Whether the two take the same arguments, leaving `out` ones aside.
bool takes_same_inputs(const c10::FunctionSchema &listed, const c10::FunctionSchema &other) {
  size_t count = 0;
  for (const c10::Argument &parameter : other.arguments()) {
    if (!parameter.is_out() &&
        (count == listed.arguments().size() ||
         *parameter.real_type() != *listed.arguments()[count++].real_type())) {
      return false;
    }
  }
  return count == listed.arguments().size();
}

// For the commonest shapes of call, which need not pay for boxing.
template <typename... Inputs>
class UnboxedKernel {
 public:
  UnboxedKernel(const Operator *op, c10::OperatorHandle handle)
      : op_(op), handle_(std::move(handle)) {}

  static bool serves(const c10::FunctionSchema &schema) {
    static const c10::FunctionSchema own =
        c10::inferFunctionSchemaSingleReturn<at::Tensor(const Inputs &...)>("", "");
    return !schema.is_mutable() && !c10::findSchemaDifferences(own, schema) &&
           takes_same_inputs(own, schema);
  }

  at::Tensor operator()(const Inputs &...inputs) const {
    FlatCall call(handle_, op_);
    (call.add(inputs), ...);
    OperatorOutcome outcome;
    if (call.record(false, outcome)) {
      return new_tensor(outcome, 0);
    }
    Stack stack = {inputs...};
    run_on_host(handle_, &stack);
    return stack[0].toTensor();
  }

 private:
  const Operator *op_;
  c10::OperatorHandle handle_;
};

class Registrar {
 public:
  explicit Registrar(torch::Library &aten) : aten_(&aten) {
    for (const c10::OperatorName &name : c10::Dispatcher::singleton().getAllOpNames()) {
      overloads_[name.name].push_back(name.overload_name);
    }
  }

  void add_lowered(const Operator *op) {
    if (operator_has(op, OPERATOR_MAY_BE_ABSENT) &&
        !overloads_.contains(std::string("aten::") + operator_names(op))) {
      return;
    }
    for (const c10::FunctionSchema *listed : schemas_named(operator_names(op))) {
      add_kernel(op, *listed, Form::kAsListed);
      if (!operator_has(op, OPERATOR_UPDATES_STATE)) {
        for (const Form form : {Form::kOut, Form::kInPlace}) {
          for (const c10::FunctionSchema *schema : derived(*listed, form)) {
            add_kernel(op, *schema, form);
          }
        }
      }
    }
  }

  void add_decomposed(const char *names) {
    for (const c10::FunctionSchema *listed : schemas_named(names)) {
      add_boxed(*listed, make_decomposed_kernel(*listed, *listed, Form::kAsListed));
      for (const Form form : {Form::kOut, Form::kInPlace}) {
        for (const c10::FunctionSchema *schema : derived(*listed, form)) {
          add_boxed(*schema, make_decomposed_kernel(*listed, *schema, form));
        }
      }
    }
  }

 private:
  using Schemas = std::vector<const c10::FunctionSchema *>;

  static const c10::FunctionSchema *schema_of(const std::string &name,
                                              const std::string &overload) {
    return &c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload.c_str()).schema();
  }

  static Schemas schemas_named(const char *names) {
    Schemas schemas;
    std::istringstream words(names);
    for (std::string name; words >> name;) {
      const size_t dot = name.find('.');
      schemas.push_back(schema_of("aten::" + name.substr(0, dot),
                                  dot == std::string::npos ? "" : name.substr(dot + 1)));
    }
    return schemas;
  }

  Schemas derived(const c10::FunctionSchema &listed, Form form) {
    const std::string name = listed.name() + (form == Form::kInPlace ? "_" : "");
    Schemas schemas;
    for (const std::string &overload : overloads_[name]) {
      const c10::FunctionSchema *other = schema_of(name, overload);
      if (!listed.is_mutable() && other->is_mutable() && takes_same_inputs(listed, *other)) {
        schemas.push_back(other);
      }
    }
    return schemas;
  }

  static c10::OperatorHandle handle_of(const c10::FunctionSchema &schema) {
    return c10::Dispatcher::singleton().findSchemaOrThrow(schema.name().c_str(),
                                                          schema.overload_name().c_str());
  }

  // A kernel that the user has registered in the meantime stands.
  void add(const c10::FunctionSchema &schema, torch::CppFunction kernel) {
    if (!handle_of(schema).hasKernelForDispatchKey(c10::DispatchKey::PrivateUse1)) {
      aten_->impl(c10::toString(schema.operator_name()).c_str(), std::move(kernel));
    }
  }

  void add_boxed(const c10::FunctionSchema &schema, std::unique_ptr<Kernel> kernel) {
    add(schema, torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
  }

  template <typename... Inputs>
  bool add_unboxed(const Operator *op, const c10::FunctionSchema &schema) {
    using Unboxed = UnboxedKernel<Inputs...>;
    if (!Unboxed::serves(schema)) {
      return false;
    }
    add(schema, torch::CppFunction(Unboxed(op, handle_of(schema))));
    return true;
  }

  void add_kernel(const Operator *op, const c10::FunctionSchema &schema, Form form) {
    if (!add_unboxed<at::Tensor>(op, schema) && !add_unboxed<at::Tensor, at::Tensor>(op, schema) &&
        !add_unboxed<at::Tensor, at::Tensor, c10::Scalar>(op, schema)) {
      add_boxed(schema, make_kernel(op, schema, form));
    }
  }

  torch::Library *aten_;
  std::unordered_map<std::string, std::vector<std::string>> overloads_;
};

}  // namespace

void register_listed_kernels(torch::Library &aten, const char *decomposed_names) {
  Registrar registrar(aten);
  for (int index = 0; const Operator *op = operator_at(index); index++) {
    if (operator_schema(op) == nullptr) {
      registrar.add_lowered(op);
    }
  }
  registrar.add_decomposed(decomposed_names);
}

void register_own_kernels(torch::Library &own) {
  for (int index = 0; const Operator *op = operator_at(index); index++) {
    if (const char *text = operator_schema(op)) {
      c10::FunctionSchema schema = torch::schema(text);
      auto kernel =
          torch::CppFunction::makeFromBoxedFunctor(make_kernel(op, schema, Form::kAsListed));
      const std::string name = c10::toString(schema.operator_name());
      own.def(std::move(schema), {at::Tag::pt2_compliant_tag});
      own.impl(name.c_str(), torch::dispatch(c10::DispatchKey::PrivateUse1, std::move(kernel)));
    }
  }
}

}  // namespace torch_tpu
