#include "live_code.h"

#include <bit>
#include <unordered_map>

#include "bytecode/builder.h"
#include "support/error.h"

namespace nb = nanobind;

namespace dynascope {
namespace {

// A live object has no file whose size could bound its text, so it is allowed that of a large module.
constexpr std::size_t kAssumedInputSize = 2 << 20;

nb::object interned(const char* text) {
    nb::object name = nb::steal(PyUnicode_InternFromString(text));
    if (!name) throw nb::python_error();
    return name;
}

// Looking an attribute up by an interned name spares making and hashing a string, and hits the type's cache.
struct FieldNames {
    nb::object flags = interned("co_flags");
    nb::object argcount = interned("co_argcount");
    nb::object posonlyargcount = interned("co_posonlyargcount");
    nb::object kwonlyargcount = interned("co_kwonlyargcount");
    nb::object firstlineno = interned("co_firstlineno");
    nb::object name = interned("co_name");
    nb::object qualname = interned("co_qualname");
    nb::object filename = interned("co_filename");
    nb::object code = interned("co_code");
    nb::object linetable = interned("co_linetable");
    nb::object exceptiontable = interned("co_exceptiontable");
    nb::object consts = interned("co_consts");
    nb::object names = interned("co_names");
    nb::object varnames = interned("co_varnames");
    nb::object cellvars = interned("co_cellvars");
    nb::object freevars = interned("co_freevars");
};

class LiveReader {
  public:
    LiveReader(OwnedCode& into, nb::handle code_type, Version version, nb::handle describe)
        : into_(&into),
          builder_(*into.arena, kAssumedInputSize),
          code_type_(code_type),
          version_(version),
          describe_(describe),
          shared_(*into.arena) {}

    // Types must match exactly: an instance of a subclass has no literal.
    const Constant* value(nb::handle object, std::uint32_t depth) {
        using enum ConstantKind;
        CodeBuilder::check_depth(depth);
        PyObject* const pointer = object.ptr();
        if (pointer == Py_None) return CodeBuilder::singleton(None);
        if (pointer == Py_True) return CodeBuilder::singleton(True);
        if (pointer == Py_False) return CodeBuilder::singleton(False);
        if (pointer == Py_Ellipsis) return CodeBuilder::singleton(Ellipsis);
        if (PyUnicode_CheckExact(pointer)) return builder_.add({.kind = Str, .text = text(object)});
        if (PyLong_CheckExact(pointer)) return integer(object);
        if (PyFloat_CheckExact(pointer))
            return builder_.add({.kind = Float, .real = PyFloat_AsDouble(pointer)});
        if (PyBytes_CheckExact(pointer)) return builder_.add({.kind = Bytes, .text = bytes_as_text(object)});
        if (PyComplex_CheckExact(pointer)) {
            return builder_.add({.kind = Complex,
                                 .real = PyComplex_RealAsDouble(pointer),
                                 .imaginary = PyComplex_ImagAsDouble(pointer)});
        }
        if (const auto known = shared_.find(pointer); known != shared_.end()) return known->second;
        const Constant* result = compound(object, depth);
        shared_.emplace(pointer, result);
        return result;
    }

  private:
    const Constant* compound(nb::handle object, std::uint32_t depth) {
        using enum ConstantKind;
        PyObject* const pointer = object.ptr();
        if (PyTuple_CheckExact(pointer)) return builder_.add({.kind = Tuple, .items = items(object, depth)});
        if (PyFrozenSet_CheckExact(pointer)) {
            return builder_.add({.kind = FrozenSet, .items = items(nb::tuple(object), depth)});
        }
        if (PySlice_Check(pointer)) {
            const nb::tuple parts =
                nb::make_tuple(object.attr("start"), object.attr("stop"), object.attr("step"));
            return builder_.add({.kind = Slice, .items = items(parts, depth)});
        }
        if (object.type().is(code_type_)) return code(object, depth);
        return builder_.add({.kind = Opaque,
                             .integer = std::bit_cast<std::intptr_t>(pointer),
                             .text = text(keep(describe_(object)))});
    }

    nb::handle keep(nb::object object) { return into_->owners.emplace_back(std::move(object)); }

    static std::string_view bytes_as_text(nb::handle object) {
        const auto bytes = nb::borrow<nb::bytes>(object);
        return {bytes.c_str(), bytes.size()};
    }

    static std::span<const std::uint8_t> bytes(nb::handle object) {
        const std::string_view text = bytes_as_text(object);
        return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
    }

    std::string_view text(nb::handle object) {
        Py_ssize_t size = 0;
        if (const char* data = PyUnicode_AsUTF8AndSize(object.ptr(), &size))
            return {data, static_cast<std::size_t>(size)};
        PyErr_Clear();
        nb::object encoded = nb::steal(PyUnicode_AsEncodedString(object.ptr(), "utf-8", "surrogatepass"));
        if (!encoded) throw nb::python_error();
        return bytes_as_text(keep(std::move(encoded)));
    }

    const Constant* integer(nb::handle object) {
        int overflow = 0;
        const std::int64_t small = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
        if (overflow == 0 && small != INT64_MIN)
            return builder_.add({.kind = ConstantKind::Int, .integer = small});
        const auto size = (nb::cast<std::size_t>(object.attr("bit_length")()) + 7) / 8;
        const nb::object magnitude = object.attr("__abs__")().attr("to_bytes")(size, "little");
        const std::span<std::uint16_t> digits = builder_.arena().array<std::uint16_t>((size * 8 / 15) + 2);
        std::size_t bit = 0;
        for (const std::uint32_t byte : bytes(magnitude)) {
            const std::uint32_t shifted = byte << (bit % 15);
            digits[bit / 15] |= shifted & 0x7FFF;
            digits[(bit / 15) + 1] |= shifted >> 15;
            bit += 8;
        }
        return builder_.add_integer(digits, overflow <= 0);
    }

    std::span<const Constant* const> items(nb::handle object, std::uint32_t depth) {
        const std::span<const Constant*> result =
            builder_.arena().array<const Constant*>(PyTuple_Size(object.ptr()));
        for (Py_ssize_t index = 0; const Constant*& item : result)
            item = value(PyTuple_GetItem(object.ptr(), index++), depth + 1);
        return result;
    }

    std::span<const std::string_view> names(nb::handle object) {
        const std::span<std::string_view> result =
            builder_.arena().array<std::string_view>(PyTuple_Size(object.ptr()));
        for (Py_ssize_t index = 0; std::string_view& name : result)
            name = text(PyTuple_GetItem(object.ptr(), index++));
        return result;
    }

    const Constant* code(nb::handle object, std::uint32_t depth) {
        // The code object owns its fields and the names in them, but makes its bytes on demand.
        const auto field = [&](nb::handle name) { return nb::getattr(object, name); };
        const auto kept = [&](nb::handle name) { return keep(field(name)); };
        const auto number = [&](nb::handle name) { return nb::cast<std::int32_t>(field(name)); };
        Code code{.version = version_};
        code.flags = number(co_.flags);
        code.positional_count = number(co_.argcount);
        code.positional_only_count = number(co_.posonlyargcount);
        code.keyword_only_count = number(co_.kwonlyargcount);
        code.first_line = number(co_.firstlineno);
        code.name = text(field(co_.name));
        code.qualified_name = version_ == 10 ? code.name : text(field(co_.qualname));
        code.filename = text(kept(co_.filename));  // An import may replace it.
        code.instructions = bytes(kept(co_.code));
        code.line_table = bytes(field(co_.linetable));
        if (version_ > 10) code.exception_table = bytes(field(co_.exceptiontable));
        code.constants = items(field(co_.consts), depth);
        code.names = names(field(co_.names));
        builder_.lay_out_variables(code, names(field(co_.varnames)), names(field(co_.cellvars)),
                                   names(field(co_.freevars)));
        return builder_.add_code(code);
    }

    OwnedCode* into_;
    CodeBuilder builder_;
    nb::handle code_type_;
    Version version_;
    nb::handle describe_;
    FieldNames co_;
    std::unordered_map<PyObject*, const Constant*, std::hash<PyObject*>, std::equal_to<>,
                       ArenaAllocator<std::pair<PyObject* const, const Constant*>>>
        shared_;
};

}  // namespace

OwnedCode read_live_code(nb::handle code, Version version, nb::handle describe) {
    const nb::object code_type = nb::module_::import_("types").attr("CodeType");
    if (!code.type().is(code_type)) throw nb::type_error("expected a code object");
    OwnedCode owned;
    owned.owners.push_back(nb::borrow(code));
    owned.code = LiveReader(owned, code_type, version, describe).value(code, 0)->code;
    return owned;
}

}  // namespace dynascope
