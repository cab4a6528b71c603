// The front end for a program that torch.export captured.
#pragma once

#include "aten/exported_program.h"
#include "driver/front_end.h"

namespace opcast {

FrontEnd exported_front_end(ExportedProgram program);

}  // namespace opcast
