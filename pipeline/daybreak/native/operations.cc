// Registers the kernels as TensorFlow operations, and checks their shapes. It uses TensorFlow's C interface, which
// compiles in a fraction of the time that its C++ headers take. operations.py says what each operation does.
#include <functional>

#include "networks.h"
#include "tables.h"
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/kernels_experimental.h"
#include "tensorflow/c/ops.h"

namespace daybreak {
namespace {

using Shape = std::vector<Index>;
using Names = std::initializer_list<const char*>;
constexpr Index ANY = -1;

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

struct Tensor {
  TF_Tensor* tensor;

  Index operator[](int axis) const { return TF_Dim(tensor, axis); }
  Index size() const { return TF_TensorElementCount(tensor); }
  template <class Number>
  operator Number*() const { return static_cast<Number*>(TF_TensorData(tensor)); }
};

// One run of an operation. It holds the tensors until it ends.
class Call {
 public:
  explicit Call(TF_OpKernelContext* context) : context_(context) {}

  ~Call() {
    for (TF_Tensor* tensor : held_) TF_DeleteTensor(tensor);
    TF_DeleteStatus(status_);
  }

  Tensor input(int index, const Shape& shape) {
    TF_Tensor* tensor = nullptr;
    TF_GetInput(context_, index, &tensor, status_);
    return shaped(hold(tensor), shape);
  }

  // A variable's own memory, which may be written to.
  Tensor variable(int index) {
    const auto unshare = [](TF_OpKernelContext*, TF_Tensor* from, TF_Tensor* to) {
      std::memcpy(TF_TensorData(to), TF_TensorData(from), TF_TensorByteSize(from));
      TF_DeleteTensor(from), TF_DeleteTensor(to);
    };
    TF_Tensor* tensor = nullptr;
    TF_GetInputTensorFromVariable(context_, index, false, false, /*sparse=*/true, unshare, &tensor, status_);
    const Tensor held = hold(tensor);
    require(TF_TensorType(tensor) == TF_FLOAT && TF_NumDims(tensor), "A variable must be an array of float32.");
    return held;
  }

  Tensor output(int index, const Shape& shape) {
    const TF_DataType type = TF_ExpectedOutputDataType(context_, index);
    const Index bytes = std::accumulate(shape.begin(), shape.end(), Index(TF_DataTypeSize(type)), std::multiplies());
    TF_Tensor* tensor = TF_AllocateOutput(context_, index, type, shape.data(), shape.size(), bytes, status_);
    if (!tensor || (bytes && !TF_TensorData(tensor))) throw std::bad_alloc();
    return hold(tensor);
  }

  int input_count() const { return TF_NumInputs(context_); }
  bool is_bfloat16() const { return TF_InputDatatype(context_, 0) == TF_BFLOAT16; }

  void fail(TF_Code code, const std::string& message) {
    TF_SetStatus(status_, code, message.c_str());
    TF_OpKernelContext_Failure(context_, status_);
  }

  static Tensor shaped(Tensor found, const Shape& shape) {
    bool fits = TF_NumDims(found.tensor) == int(shape.size());
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) fits = shape[axis] == ANY || shape[axis] == found[axis];
    require(fits, "The shapes of the inputs do not fit together.");
    return found;
  }

 private:
  Tensor hold(TF_Tensor* tensor) {
    require(tensor && TF_GetCode(status_) == TF_OK, TF_Message(status_));
    return {held_.emplace_back(tensor)};
  }

  TF_OpKernelContext* context_;
  TF_Status* status_ = TF_NewStatus();
  std::vector<TF_Tensor*> held_;
};

void distinct_op(Call& call) {
  const Tensor keys = call.input(0, {ANY});
  const std::unique_ptr<Index[]> distinct(new Index[keys[0]]);
  const Index count = find_distinct(keys, keys[0], distinct.get(), call.output(1, {keys[0]}));
  std::copy_n(distinct.get(), count, static_cast<Index*>(call.output(0, {count})));
}

void gather_from(Tensor matrix, Call& call) {
  const Tensor rows = call.input(1, {ANY});
  gather(matrix, matrix[0], matrix[1], rows, rows[0], call.output(0, {rows[0], matrix[1]}));
}

void gather_op(Call& call) { gather_from(Call::shaped(call.variable(0), {ANY, ANY}), call); }
void take_op(Call& call) { gather_from(call.input(0, {ANY, ANY}), call); }

void sum_by_place_op(Call& call) {
  const Tensor values = call.input(0, {ANY, ANY}), places = call.input(1, {values[0]});
  const Index count = *static_cast<Index*>(call.input(2, {}));
  require(count >= 0, "The count of sums is negative.");
  sum_by_place(values, values[1], places, places[0], count, call.output(0, {count, values[1]}));
}

template <class Rule>
void update_op(Call& call) {
  constexpr int FIRST_VARIABLE = 5;
  require(call.input_count() == FIRST_VARIABLE + 1 + Rule::SLOTS, "The rule has another number of slots.");
  const Tensor first = call.variable(FIRST_VARIABLE), rows = call.input(0, {ANY}), rates = call.input(3, {ANY});
  const Index width = first.size() / std::max<Index>(1, first[0]);
  require(rates[0] == 1 || rates[0] == rows[0], "Give one rate, or one for each row.");
  float* matrices[1 + Rule::SLOTS];
  for (int slot = 0; slot <= Rule::SLOTS; ++slot) {
    const Tensor matrix = call.variable(FIRST_VARIABLE + slot);
    require(matrix.size() == first.size(), "A variable and its state differ in size.");
    matrices[slot] = matrix;
  }
  const float scale = *static_cast<float*>(call.input(2, {}));
  const Rule* rule = call.input(4, {sizeof(Rule) / sizeof(float)});
  update(*rule, matrices, first[0], {rows, rows[0], width, call.input(1, {rows[0], width}), scale, rates, rates[0] > 1});
}

template <class Number>
Vectors<const Number> vectors_in(Call& call) {
  const Tensor summary = call.input(0, {ANY, ANY}), embeddings = call.input(1, {summary[0], ANY, summary[1]});
  return {summary, embeddings, embeddings[0], embeddings[1], embeddings[2]};
}

template <class Number>
Vectors<Number> gradient_of(Vectors<const Number> x, Call& call) {
  const Tensor summary = call.output(0, {x.examples, x.width});
  return {summary, call.output(1, {x.examples, x.features, x.width}), x.examples, x.features, x.width};
}

template <class Number, bool IS_GRADIENT>
void typed_dots(Call& call) {
  const auto x = vectors_in<Number>(call);
  const Shape shape = {x.examples, x.width + pairs_before(x.features + 1)};
  if (IS_GRADIENT) return dots_gradient<Number>(x, call.input(2, shape), gradient_of(x, call));
  dots<Number>(x, call.output(0, shape));
}

template <bool IS_GRADIENT>
void dots_op(Call& call) {
  call.is_bfloat16() ? typed_dots<Bfloat16, IS_GRADIENT>(call) : typed_dots<float, IS_GRADIENT>(call);
}

template <bool IS_GRADIENT>
void factorisation_op(Call& call) {
  const auto x = vectors_in<float>(call);
  const Tensor weights = call.input(2, {x.features, x.width}), gates = call.input(3, {x.features, x.width});
  if (!IS_GRADIENT) return factorisation(x, weights, gates, call.output(0, {x.examples, 1}));
  const Index chunks = rounded_up(x.examples, EXAMPLES_A_CHUNK) / EXAMPLES_A_CHUNK;
  const Tensor shares = call.output(2, {chunks, 2, x.features, x.width});
  factorisation_gradient(x, weights, gates, call.input(4, {x.examples, 1}), gradient_of(x, call), shares);
}

void ramps_op(Call& call) {
  const Tensor numbers = call.input(0, {ANY, ANY}), knots = call.input(1, {4, numbers[1], ANY});
  ramps(numbers, numbers[0], numbers[1], knots, knots[2], call.output(0, {numbers[0], knots[1] * knots[2]}));
}

template <void (*COMPUTE)(Call&)>
void define(const std::string& short_name, Names inputs, Names outputs, Names attributes = {}) {
  const auto compute = [](void*, TF_OpKernelContext* context) {
    Call call(context);
    try {
      COMPUTE(call);
    } catch (const std::bad_alloc&) {
      call.fail(TF_RESOURCE_EXHAUSTED, "OOM when allocating a tensor.");
    } catch (const std::exception& error) {
      call.fail(TF_INVALID_ARGUMENT, error.what());
    }
  };
  const std::string name = "Daybreak" + short_name;
  TF_Status* status = TF_NewStatus();  // load_op_library reports a definition that is wrong
  TF_OpDefinitionBuilder* operation = TF_NewOpDefinitionBuilder(name.c_str());
  for (const char* each : inputs) TF_OpDefinitionBuilderAddInput(operation, each);
  for (const char* each : outputs) TF_OpDefinitionBuilderAddOutput(operation, each);
  for (const char* each : attributes) TF_OpDefinitionBuilderAddAttr(operation, each);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(operation, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(operation, status);
  TF_RegisterKernelBuilder(name.c_str(), TF_NewKernelBuilder(name.c_str(), "CPU", nullptr, compute, nullptr), status);
  TF_DeleteStatus(status);
}

[[gnu::constructor]] void define_all() {
  define<distinct_op>("Distinct", {"keys: int64"}, {"distinct: int64", "places: int64"});
  define<gather_op>("Gather", {"matrix: resource", "rows: int64"}, {"found: float"});
  define<take_op>("Take", {"matrix: float", "rows: int64"}, {"found: float"});
  define<sum_by_place_op>("SumByPlace", {"values: float", "places: int64", "count: int64"}, {"sums: float"});

  const Names step = {"rows: int64",  "gradient: float",  "scale: float",
                      "rates: float", "constants: float", "variables: N * resource"};
  define<update_op<Adagrad>>("Adagrad", step, {}, {"N: int"});
  define<update_op<Adam>>("Adam", step, {}, {"N: int"});
  define<update_op<Posterior>>("Posterior", step, {}, {"N: int"});

  const Names type = {"T: {float, bfloat16}"};
  define<dots_op<false>>("Dots", {"summary: T", "embeddings: T"}, {"dots: T"}, type);
  define<dots_op<true>>("DotsGradient", {"summary: T", "embeddings: T", "upstream: T"},
                        {"of_summary: T", "of_embeddings: T"}, type);
  define<factorisation_op<false>>(
      "Factorisation", {"summary: float", "embeddings: float", "weights: float", "gates: float"}, {"terms: float"});
  define<factorisation_op<true>>(
      "FactorisationGradient",
      {"summary: float", "embeddings: float", "weights: float", "gates: float", "upstream: float"},
      {"of_summary: float", "of_embeddings: float", "shares: float"});
  define<ramps_op>("Ramps", {"numbers: float", "knots: float"}, {"ramps: float"});
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void daybreak_set_threads(int count) { threads = count; }

}  // namespace daybreak
