// Numbers to and from the words that hold them.
#pragma once

// What an `Element` is, unless a launch says that it is bf16.
template <class Element>
constexpr ElementType DEFAULT_TYPE = static_cast<ElementType>(sizeof(Element));

DEVICE unsigned bits_of(float x) { return same_bits<unsigned>(x); }
DEVICE float float_of(unsigned bits) { return same_bits<float>(bits); }
DEVICE bool is_finite(float x) { return (bits_of(x) & 0x7f800000) != 0x7f800000; }

DEVICE float from_half(unsigned bits, ElementType dtype) {
  return dtype == TYPE_BF16 ? float_of(bits << 16) : from_f16(bits);
}

DEVICE unsigned to_bf16(float x) {
  const unsigned bits = bits_of(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

DEVICE unsigned to_half(float x, ElementType dtype) { return dtype == TYPE_BF16 ? to_bf16(x) : to_f16(x); }

// NaN stays NaN.
DEVICE float clamped(float x, float least, float most) {
  x = x < least ? least : x;
  return x > most ? most : x;
}

// NaN wins.
DEVICE float greatest(float x, float y) { return x > y || x != x ? x : y; }

// What products of an element type are summed in.
template <class Element>
struct Summing {
  using Type = float;
};
template <>
struct Summing<double> {
  using Type = double;
};
template <class Element>
using SumOf = typename Summing<Element>::Type;

template <class Element>
DEVICE SumOf<Element> element_of(const unsigned* words, int index,
                                 ElementType dtype = DEFAULT_TYPE<Element>) {
  if constexpr (sizeof(Element) == 2) {
    return from_half(words[index / 2] >> index % 2 * 16 & 0xffff, dtype);
  } else if constexpr (sizeof(Element) == 4) {
    return float_of(words[index]);
  } else {
    return same_bits<double>(static_cast<u64>(words[2 * index + 1]) << 32 | words[2 * index]);
  }
}

template <class Element>
DEVICE SumOf<Element> load_element(const void* at, ElementType dtype = DEFAULT_TYPE<Element>) {
  return element_of<Element>(load<sizeof(Element)>(at).at, 0, dtype);
}

template <class Number>
DEVICE void store_number(void* at, Number x) {
  store<sizeof x>(at, same_bits<Words<sizeof x>>(x));
}

// The sums that fill a piece.
template <class Sum>
struct alignas(16) Sums {
  static constexpr int N = 16 / sizeof(Sum);
  Sum at[N];
};
