// The core's errors and notes as the classes of opcast/_errors.py.
#include <nanobind/stl/string.h>

#include <exception>
#include <memory>
#include <string>

#include "binding/model.h"

namespace opcast {
namespace nb = nanobind;
namespace {

nb::object python_class(const char* name) {
  return nb::module_::import_("opcast._errors").attr(name);
}

// Text from a model file need not be UTF-8.
nb::object text(const std::string& bytes) {
  return nb::bytes(bytes.data(), bytes.size()).attr("decode")("utf-8", "replace");
}

nb::object to_python(const OriginPtr& origin) {
  if (!origin) return nb::none();
  return python_class("Origin")(text(origin->op), text(origin->name), text(origin->module),
                                text(origin->module_class), text(origin->file), origin->line,
                                text(origin->code));
}

template <typename... Extra>
void set_error(const char* name, const std::exception& error, const Extra&... extra) {
  const nb::object type = python_class(name);
  PyErr_SetObject(type.ptr(), type(text(error.what()), extra...).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const UnsupportedError& error) {
    nb::list refusals;
    for (const Refusal& refusal : error.refusals()) {
      refusals.append(python_class("Refusal")(text(refusal.reason), text(refusal.advice),
                                              to_python(refusal.origin), text(refusal.types)));
    }
    set_error("UnsupportedError", error, refusals);
  } catch (const Declined& error) {
    set_error("UnsupportedError", error);
  } catch (const UsageError& error) {
    set_error("UsageError", error);
  } catch (const FormatError& error) {
    set_error("FormatError", error);
  } catch (const WriteError& error) {
    set_error("WriteError", error);
  } catch (const Interrupted&) {
    // The signal handler's own exception is usually pending.
    if (PyErr_Occurred() == nullptr) PyErr_SetNone(PyExc_KeyboardInterrupt);
  } catch (const Error& error) {
    set_error("InternalError", error);
  }
}

}  // namespace

Origin origin_from_python(nb::handle origin) {
  const auto field = [&](const char* name) {
    const auto bytes = nb::cast<nb::bytes>(origin.attr(name).attr("encode")("utf-8", "replace"));
    return std::string(bytes.c_str(), bytes.size());
  };
  return {.op = field("op"),
          .name = field("name"),
          .module = field("module"),
          .module_class = field("module_class"),
          .file = field("file"),
          .line = nb::cast<int64_t>(origin.attr("line")),
          .code = field("code")};
}

nb::object to_python(const Note& note) {
  return python_class("Note")(to_string(note.kind), text(note.message), to_python(note.origin));
}

Note note_from_python(nb::handle note) {
  const bool is_state = nb::cast<std::string>(note.attr("kind")) == to_string(NoteKind::State);
  const nb::object origin = note.attr("origin");
  return {is_state ? NoteKind::State : NoteKind::Capture,
          nb::cast<std::string>(note.attr("message")),
          origin.is_none() ? nullptr : std::make_shared<const Origin>(origin_from_python(origin))};
}

void translate_errors() { nb::register_exception_translator(translate); }

}  // namespace opcast
