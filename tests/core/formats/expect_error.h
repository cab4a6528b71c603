#pragma once

#include <gmock/gmock.h>

#include "support/error.h"

#define EXPECT_ERROR(Type, statement, text) \
  EXPECT_THAT([&] { statement; }, testing::ThrowsMessage<Type>(testing::HasSubstr(text)))
