/* Slack in a slot or a chunk would hide small overruns from AddressSanitizer. So it is poisoned. */
#pragma once

#ifndef __has_feature
#define __has_feature(name) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define DY_SANITIZED 1
#define DY_POISON ASAN_POISON_MEMORY_REGION
#define DY_UNPOISON ASAN_UNPOISON_MEMORY_REGION
#else
#define DY_SANITIZED 0
#define DY_POISON(start, bytes)
#define DY_UNPOISON(start, bytes)
#endif
