#pragma once

// Written by tools/coefficients.py.
// clang-format off

#include "ops/polynomial.hpp"

namespace fusewise::ops::constants {

inline constexpr Constant half_pi = {
    0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110};
inline constexpr Constant ln2 = {
    0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56, 0x1.7b57a079a1934p-111};
inline constexpr Constant ln10 = {
    0x1.26bb1bbb55516p+1, -0x1.f48ad494ea3e9p-53, -0x1.9ebae3ae0260cp-107};
inline constexpr Constant log2_e = {
    0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56, -0x1.60bb8a5442ab9p-110};
inline constexpr Constant log10_e = {
    0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57, 0x1.ee191f71a3012p-112};
inline constexpr Constant log10_2 = {
    0x1.34413509f79ffp-2, -0x1.9dc1da994fd21p-59, 0x1.22f04d5a618a8p-114};
inline constexpr Constant third = {
    0x1.5555555555555p-2, 0x1.5555555555555p-56, 0x1.5555555555555p-110};
inline constexpr Constant sqrt_half = {
    0x1.6a09e667f3bcdp-1, -0x1.bdd3413b26456p-55, 0x1.57d3e3adec175p-109};
inline constexpr Constant half_sqrt_pi = {
    0x1.c5bf891b4ef6bp-1, -0x1.618f13eb7ca89p-55, -0x1.b1f0071b7aae4p-111};
inline constexpr Constant normal_peak = {
    0x1.9884533d43651p-2, -0x1.cbc0d30ebfd15p-56, -0x1.c7402c7d60cfbp-112};
inline constexpr Constant inverse_sqrt_pi = {
    0x1.20dd750429b6dp-1, 0x1.1ae3a914fed8p-57, -0x1.3cbbebf65f145p-112};
inline constexpr Constant stirling_offset = {
    0x1.acfe390c97d69p-2, 0x1.3494bc9001442p-56, -0x1.b7f70c13dc1ccp-110};
inline constexpr Constant digamma_of_two = {
    0x1.b0ee6072093cep-2, 0x1.6cb90701fbfabp-58, 0x1.34a95e3133c51p-112};
inline constexpr Constant digamma_root_fraction = {
    0x1.d8b618d5af8fep-2, -0x1.1e563779a1f5bp-56, -0x1.f29d59416f391p-113};
inline constexpr Constant digamma_slope = {
    0x1.ef72bc8ee38acp-1, -0x1.3879eb97bf58dp-55, -0x1.9e1d1618a198ap-109};
inline constexpr Constant gelu_linear = {
    0x1.9884533d43651p+0, -0x1.cbc0d30ebfd15p-54, -0x1.c7402c7d60cfbp-110};
inline constexpr Constant gelu_cubic = {
    0x1.2444f2a4d8b4bp-4, -0x1.6c843a29d1c7p-61, -0x1.e59a5ef3f43e4p-115};
inline constexpr Constant selu_slope = {
    0x1.0cfabd6a91132p+0, 0x1.6fc7d272f2695p-55, 0x1.4e9ab43a155ffp-110};
inline constexpr Constant selu_depth = {
    0x1.c212cc640f031p+0, 0x1.05161b045a1fep-56, -0x1.86ea9161b1aeep-110};

/// 2 / pi in base 2^32, with two digits before the point.
inline constexpr std::array<std::uint32_t, 40> two_over_pi_digits = {
    0x00000000, 0x00000000, 0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599,
    0x3c439041, 0xfe5163ab, 0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c,
    0xfe1deb1c, 0xb129a73e, 0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639,
    0x835339f4, 0x9c845f8b, 0xbdf9283b, 0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f,
    0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d, 0x7527bac7, 0xebe5f17b, 0x3d0739f7,
    0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046, 0xfc7b6bab};

}  // namespace fusewise::ops::constants

namespace fusewise::ops::fits {

/// exp(x) = 1 + x + x^2 P(x)
inline constexpr Polynomial exp = {
  // 5 terms on [-0.3467, 0.3467], within 0.053 * 2^-24.
  .for_float32 = {0, {
    0x1.fffffcp-2, 0x1.555492p-3, 0x1.5558aap-5, 0x1.123988p-7, 0x1.6a5414p-10}},
  // 10 terms on [-0.3467, 0.3467], within 0.034 * 2^-53.
  .for_float64 = {0, {
    0x1.000000000000ap-1, 0x1.55555555555p-3, 0x1.55555555506a5p-5, 0x1.111111112638p-7,
    0x1.6c16c1847e85cp-10, 0x1.a01a01327cecdp-13, 0x1.a01999469339fp-16, 0x1.71df13473fb61p-19,
    0x1.28ae16010abb9p-22, 0x1.ad9bdb32ffdebp-26}},
};

/// exp(x) = 1 + x + x^2 P(x)
inline constexpr Polynomial expm1 = {
  // 5 terms on [-0.3467, 0.3467], within 0.23 * 2^-24.
  .for_float32 = {0, {
    0x1.fffffep-2, 0x1.5554bp-3, 0x1.555718p-5, 0x1.12279ep-7, 0x1.6b7122p-10}},
  // 10 terms on [-0.3467, 0.3467], within 0.17 * 2^-53.
  .for_float64 = {0, {
    0x1.0000000000005p-1, 0x1.555555555553fp-3, 0x1.5555555552109p-5, 0x1.11111111177e8p-7,
    0x1.6c16c17f30f9bp-10, 0x1.a01a017d83c8bp-13, 0x1.a019a698be575p-16, 0x1.71de7481d8074p-19,
    0x1.28a29a85385b6p-22, 0x1.ae8b6cedcbaa8p-26}},
};

/// 2^x = 1 + x P(x)
inline constexpr Polynomial exp2 = {
  // 6 terms on [-0.5001, 0.5001], within 0.067 * 2^-24.
  .for_float32 = {0, {
    0x1.62e43p-1, 0x1.ebfbd6p-3, 0x1.c6af74p-5, 0x1.3b31fcp-7, 0x1.5f0cacp-10, 0x1.3ec254p-13}},
  // 11 terms on [-0.5001, 0.5001], within 0.048 * 2^-53.
  .for_float64 = {0, {
    0x1.62e42fefa39efp-1, 0x1.ebfbdff82c5a4p-3, 0x1.c6b08d704a126p-5, 0x1.3b2ab6fba01a9p-7,
    0x1.5d87fe78a03bap-10, 0x1.4309130ec1a4dp-13, 0x1.ffcbfc5d47bf8p-17, 0x1.62bfc7cdc4ed5p-20,
    0x1.b525379ae1abdp-24, 0x1.e61b08abde4dap-28, 0x1.e952380e19ed8p-32}},
};

/// sinh(x) = x + x^3 P(x^2)
inline constexpr Polynomial sinh = {
  // 3 terms on [0, 0.1202], within 0.00088 * 2^-24.
  .for_float32 = {0, {
    0x1.555556p-3, 0x1.110fep-7, 0x1.a293c8p-13}},
  // 5 terms on [0, 0.1202], within 0.0024 * 2^-53.
  .for_float64 = {0, {
    0x1.5555555555559p-3, 0x1.111111110f651p-7, 0x1.a01a01b005d08p-13, 0x1.71ddf80863f06p-19,
    0x1.af5f39db667f7p-26}},
};

/// cosh(x) = 1 + x^2 P(x^2)
inline constexpr Polynomial cosh = {
  // 3 terms on [0, 0.1202], within 0.0017 * 2^-24.
  .for_float32 = {0, {
    0x1p-1, 0x1.5554e4p-5, 0x1.6d5152p-10}},
  // 5 terms on [0, 0.1202], within 0.03 * 2^-53.
  .for_float64 = {0, {
    0x1.000000000000bp-1, 0x1.555555555025ep-5, 0x1.6c16c18540c5fp-10, 0x1.a01997855b6dfp-16,
    0x1.28af83096fa1cp-22}},
};

/// tanh(x) = x + x^3 P(x^2)
inline constexpr Polynomial tanh = {
  // 5 terms on [0, 0.3906], within 0.076 * 2^-24.
  .for_float32 = {0, {
    -0x1.555532p-2, 0x1.110704p-3, -0x1.b838ap-5, 0x1.5211c4p-6, -0x1.758facp-8}},
  // 11 terms on [0, 0.3906], within 0.092 * 2^-53.
  .for_float64 = {0, {
    -0x1.55555555554ffp-2, 0x1.111111110aca3p-3, -0x1.ba1ba1b504c03p-5, 0x1.664f477a9f98fp-6,
    -0x1.226e1626bd83p-7, 0x1.d6cf277a1fa3cp-9, -0x1.7d689dd82e906p-10, 0x1.3365f3239e115p-11,
    -0x1.df548e3ab795p-13, 0x1.438f322d0d8bbp-14, -0x1.0da3a1bc60dadp-16}},
};

/// log(1 + x) = x - x^2 / 2 + x^3 P(x)
inline constexpr Polynomial log = {
  // 8 terms on [-0.2929, 0.4142], within 0.099 * 2^-24.
  .for_float32 = {0, {
    0x1.555554p-2, -0x1.000228p-2, 0x1.99a022p-3, -0x1.547218p-3, 0x1.22d85ep-3, -0x1.0d8546p-3,
    0x1.05654ep-3, -0x1.38cb3ep-4}},
  // 19 terms on [-0.2929, 0.4142], within 0.082 * 2^-53.
  .for_float64 = {0, {
    0x1.5555555555533p-2, -0x1.fffffffffef11p-3, 0x1.999999999f7ep-3, -0x1.555555566b582p-3,
    0x1.249249229fd65p-3, -0x1.ffffff2be1badp-4, 0x1.c71c71e1e20aap-4, -0x1.9999c26f5a8f4p-4,
    0x1.745d3ee4b06bep-4, -0x1.5550edef1a9dfp-4, 0x1.3b0b8d06bcaafp-4, -0x1.24d7594ff231p-4,
    0x1.11ccd903895aap-4, -0x1.fba0c09f8cf94p-5, 0x1.d05bd34c558d4p-5, -0x1.d1265654c0f9ep-5,
    0x1.0a622c274745ap-4, -0x1.e9f3c0007d947p-5, 0x1.ac55a613f0048p-6}},
};

/// atanh(x) = x + x^3 / 3 + x^5 P(x^2)
inline constexpr Polynomial atanh = {
  // 3 terms on [0, 0.02944], within 0.015 * 2^-24.
  .for_float32 = {0, {
    0x1.999ap-3, 0x1.245282p-3, 0x1.dfa076p-4}},
  // 7 terms on [0, 0.02944], within 0.075 * 2^-53.
  .for_float64 = {0, {
    0x1.9999999999b3p-3, 0x1.2492492457d7cp-3, 0x1.c71c722d625ffp-4, 0x1.745ce9e509008p-4,
    0x1.3b1eebb2dff8fp-4, 0x1.0f7ff266c683p-4, 0x1.0e4254b5506b6p-4}},
};

/// 1 / cbrt(x) = P(x), to half the precision
inline constexpr Polynomial inverse_cbrt = {
  // 6 terms on [0.7071, 1.414], within 97 * 2^-24.
  .for_float32 = {1, {
    0x1.00004p+0, -0x1.554256p-2, 0x1.c5d9d6p-3, -0x1.68162ep-3, 0x1.487f88p-3, -0x1.ba70f6p-4}},
  // 11 terms on [0.7071, 1.414], within 5.2e+06 * 2^-53.
  .for_float64 = {1, {
    0x1.00000002758a8p+0, -0x1.555555341d6c7p-2, 0x1.c71c4b47914e5p-3, -0x1.61f9ba8848d5cp-3,
    0x1.2706deab82e24p-3, -0x1.ff5e0e4af8311p-4, 0x1.c3d07b5c5b4d6p-4, -0x1.97339d31320afp-4,
    0x1.965b62e29b9cdp-4, -0x1.9e213c41d8566p-4, 0x1.e68ddd1a2a208p-5}},
};

/// sin(x) = x + x^3 P(x^2)
inline constexpr Polynomial sin = {
  // 3 terms on [0, 0.632], within 0.071 * 2^-24.
  .for_float32 = {0, {
    -0x1.555544p-3, 0x1.1106c4p-7, -0x1.991ad2p-13}},
  // 6 terms on [0, 0.632], within 0.04 * 2^-53.
  .for_float64 = {0, {
    -0x1.5555555555546p-3, 0x1.111111110f427p-7, -0x1.a01a019b8882p-13, 0x1.71de35014776p-19,
    -0x1.ae5e0995da36cp-26, 0x1.5d7821b8609fbp-33}},
};

/// cos(x) = 1 + x^2 P(x^2)
inline constexpr Polynomial cos = {
  // 4 terms on [0, 0.632], within 0.0027 * 2^-24.
  .for_float32 = {0, {
    -0x1p-1, 0x1.555548p-5, -0x1.6c0b14p-10, 0x1.99a024p-16}},
  // 7 terms on [0, 0.632], within 0.0007 * 2^-53.
  .for_float64 = {0, {
    -0x1p-1, 0x1.5555555555548p-5, -0x1.6c16c16c14a0dp-10, 0x1.a01a019bfffacp-16,
    -0x1.27e4f78deae51p-22, 0x1.1ee999ee7256bp-29, -0x1.8f85216799a85p-37}},
};

/// tan(x) = x + x^3 P(x^2)
inline constexpr Polynomial tan = {
  // 7 terms on [0, 0.632], within 0.027 * 2^-24.
  .for_float32 = {0, {
    0x1.555562p-2, 0x1.110d08p-3, 0x1.baf5d4p-5, 0x1.5b92ccp-6, 0x1.691ce6p-7, -0x1.40b48p-13,
    0x1.26e0a6p-8}},
  // 15 terms on [0, 0.632], within 0.012 * 2^-53.
  .for_float64 = {0, {
    0x1.5555555555562p-2, 0x1.1111111110111p-3, 0x1.ba1ba1bafeccdp-5, 0x1.664f484fb43fp-6,
    0x1.226e3c30175ecp-7, 0x1.d6d2a205dffb6p-9, 0x1.7db564e930f2cp-10, 0x1.34961af0a18d7p-11,
    0x1.00a454c4a7e54p-12, 0x1.53c9035b404f3p-14, 0x1.2d4e265ed4d41p-14, -0x1.07c00a503c6b1p-15,
    0x1.c075aa8841768p-15, -0x1.bf26159eb381p-16, 0x1.5a7972e23798ap-17}},
};

/// asin(x) = x + x^3 P(x^2)
inline constexpr Polynomial asin = {
  // 5 terms on [0, 0.25], within 0.081 * 2^-24.
  .for_float32 = {0, {
    0x1.5555c8p-3, 0x1.330206p-4, 0x1.747b72p-5, 0x1.8c415ap-6, 0x1.5959aap-5}},
  // 13 terms on [0, 0.25], within 0.0086 * 2^-53.
  .for_float64 = {0, {
    0x1.5555555555577p-3, 0x1.333333332e137p-4, 0x1.6db6db721201bp-5, 0x1.f1c71a951eefdp-6,
    0x1.6e8bdedb1385p-6, 0x1.1c49f0bce2a5bp-6, 0x1.ca1f844e7aa06p-7, 0x1.7585d4ca1654dp-7,
    0x1.613ae746f301dp-7, 0x1.e60e51661e4ebp-9, 0x1.6394f1094f2d9p-6, -0x1.57f2ebfc438d9p-6,
    0x1.0b4374e81b83bp-5}},
};

/// atan(x) = x + x^3 P(x^2)
inline constexpr Polynomial atan = {
  // 9 terms on [0, 1], within 0.044 * 2^-24.
  .for_float32 = {0, {
    -0x1.55553ep-2, 0x1.9991eap-3, -0x1.2420fap-3, 0x1.c092dcp-4, -0x1.5820e8p-4, 0x1.da89d2p-5,
    -0x1.fe56fap-6, 0x1.6527a6p-7, -0x1.d5546ap-10}},
  // 20 terms on [0, 1], within 0.042 * 2^-53.
  .for_float64 = {0, {
    -0x1.5555555555525p-2, 0x1.99999999954cp-3, -0x1.249249237c8cap-3, 0x1.c71c717f42da6p-4,
    -0x1.745d11a5de8d8p-4, 0x1.3b13663f8a28fp-4, -0x1.110e4e7e2ca0ep-4, 0x1.e1bb88f1aea67p-5,
    -0x1.ae5df73782019p-5, 0x1.82d94981864c6p-5, -0x1.59a01a0651506p-5, 0x1.2c26bd0355b2cp-5,
    -0x1.e9e2b79fab6cfp-6, 0x1.6821001e7a67cp-6, -0x1.c75ce58093668p-7, 0x1.d772d7c600b74p-8,
    -0x1.79f2d1c00ba74p-9, 0x1.b398cee40c867p-11, -0x1.3ee2f425af1cp-13, 0x1.bb6a4cd2c952cp-17}},
};

/// erf(x) = x + x P(x^2)
inline constexpr Polynomial erf = {
  // 7 terms on [0, 1], within 0.025 * 2^-24.
  .for_float32 = {0, {
    0x1.06eba8p-3, -0x1.81273ep-2, 0x1.ce2cf2p-4, -0x1.b7f88cp-6, 0x1.54017p-8, -0x1.a3d7ecp-11,
    0x1.4916f2p-14}},
  // 12 terms on [0, 1], within 0.12 * 2^-53.
  .for_float64 = {0, {
    0x1.06eba8214db68p-3, -0x1.812746b0379b2p-2, 0x1.ce2f21a0408cfp-4, -0x1.b82ce311edfd3p-6,
    0x1.565bccf7e097bp-8, -0x1.c02db0144c896p-11, 0x1.f9a2b74d41c63p-14, -0x1.f4ca1fcfb3304p-17,
    0x1.b97e3f4e3a5ecp-20, -0x1.5bfe588500a7cp-23, 0x1.d6e311c60f273p-27, -0x1.ab136970f52b5p-31}},
};

/// erfc(x) = 2^(x P(x))
inline constexpr Polynomial erf_tail = {
  // 6 terms on [1, 4], within 0.1 * 2^-24.
  .for_float32 = {1.5, {
    -0x1.a0aa2ep+1, -0x1.34624cp+0, -0x1.c64552p-5, 0x1.8def32p-7, -0x1.3003cp-9, 0x1.3d0438p-12}},
  // 17 terms on [1, 6], within 0.27 * 2^-53.
  .for_float64 = {1.5, {
    -0x1.a0aa2c93dfce4p+1, -0x1.34623f70483f3p+0, -0x1.c64b26e98b41ap-5, 0x1.8d9268601632fp-7,
    -0x1.2ef41d116761ap-9, 0x1.5bd3fc1288fa9p-12, -0x1.c2a5e6f4404b7p-17,
    -0x1.a8da8b902e328p-17, 0x1.8ba434337fc5p-18, -0x1.bae340ff00d33p-20, 0x1.4eee65a362db6p-22,
    -0x1.85b1502484f2dp-26, -0x1.79fe7654f9e0ap-27, 0x1.86cf835aff899p-28,
    -0x1.85ba975ada249p-30, 0x1.b38cd90b6fbe8p-33, -0x1.addcdad586cefp-37}},
};

/// (1 + 2x) exp(x^2) erfc(x) = 1 + q P(q), where q = x / (x + 3)
inline constexpr Polynomial erfc = {
  // 10 terms on [0, 0.78], within 0.13 * 2^-24.
  .for_float32 = {0.5, {
    0x1.03148cp-1, -0x1.8df4dp+0, 0x1.5d4086p+1, -0x1.b0fd1ep+1, 0x1.79757ap+1, -0x1.86d238p+0,
    0x1.5e16e2p-8, 0x1.488df2p-1, -0x1.00b174p-2, -0x1.0afee6p-2}},
  // 22 terms on [0, 0.903], within 0.27 * 2^-53.
  .for_float64 = {0.5, {
    0x1.03148b5f9261dp-1, -0x1.8df4cdbd61a8ap+0, 0x1.5d40a2324c5ccp+1, -0x1.b0fdddbee4f9dp+1,
    0x1.79703b43804e3p+1, -0x1.86984b2d8c6f1p+0, 0x1.2387220589e43p-7, 0x1.426c14e096b0ap-1,
    -0x1.2b78998033015p-2, -0x1.b58ab2c68f206p-3, 0x1.b2031729fbd0dp-3, 0x1.6abe78e58eb9ap-4,
    -0x1.17b86674d3ea6p-3, -0x1.cb663ab610f75p-5, 0x1.69a4ade2b5e93p-4, 0x1.9bd71e62cb9a5p-5,
    -0x1.c05fbe83db486p-5, -0x1.8c07b76231c6fp-5, 0x1.cba6b59d10ef2p-6, 0x1.37890ae9c75f9p-5,
    -0x1.0f88e0aaf9274p-7, -0x1.0e05df70d0c3p-6}},
};

/// erfinv(x) = x (sqrt(pi) / 2 + w P(w)), where w = -log(1 - x^2)
inline constexpr Polynomial erfinv = {
  // 10 terms on [0, 6.25], within 0.15 * 2^-24.
  .for_float32 = {3, {
    0x1.f75726p-3, -0x1.69deecp-10, -0x1.7cc8f8p-10, 0x1.aee1eep-13, -0x1.cef2fcp-19,
    -0x1.9e2428p-19, 0x1.d60d02p-22, 0x1.ce6f04p-29, -0x1.fa7f4cp-28, 0x1.61e2d6p-31}},
  // 23 terms on [0, 6.25], within 0.27 * 2^-53.
  .for_float64 = {3, {
    0x1.f7572654c901p-3, -0x1.69df13faf5b5p-10, -0x1.7cc83828ad174p-10, 0x1.aee2b1a58ef24p-13,
    -0x1.d1541cef840c5p-19, -0x1.9dd047d22af15p-19, 0x1.ddde5cb444b71p-22,
    0x1.c43ab6224058fp-30, -0x1.2227db1431e08p-27, 0x1.10d03894f07cp-30, 0x1.5ae196aca2dd1p-35,
    -0x1.9f8c5aca6f091p-36, 0x1.2736ed3f5b6fp-39, 0x1.c3d702bad5f72p-43, -0x1.24013326e6675p-44,
    0x1.1b24ee766a2ecp-48, 0x1.d035d4592ac87p-51, -0x1.8ce529c2de2cep-53, 0x1.be779429581fdp-59,
    0x1.abf8032e018acp-59, -0x1.49110d4ab7a4fp-62, -0x1.88076e16f966bp-66, 0x1.fcf2fed3ee9dfp-69}},
};

/// erfinv(x) = x (s + P(s)), where s = sqrt(w)
inline constexpr Polynomial erfinv_tail = {
  // 8 terms on [2.5, 4], within 0.28 * 2^-24.
  .for_float32 = {3, {
    -0x1.561042p-3, 0x1.b74fb6p-10, 0x1.3580fp-7, -0x1.f5d3eep-8, 0x1.754fc4p-8, -0x1.c7fd48p-9,
    0x1.66f752p-10, -0x1.feab8ep-13}},
  // 20 terms on [2.5, 4], within 0.14 * 2^-53.
  .for_float64 = {3, {
    -0x1.561042991519cp-3, 0x1.b729ea708a5d4p-10, 0x1.3582c8114e35p-7, -0x1.f4f1c6f0b9cb7p-8,
    0x1.7495888d7bc65p-8, -0x1.d2754fd2b8d62p-9, 0x1.84f3ede8f5269p-10, -0x1.3843122dff1b7p-13,
    -0x1.28e0b98127adap-12, 0x1.af00255a292e7p-13, -0x1.85b7fcf4699p-15, -0x1.7fd5003abce06p-16,
    0x1.6fe1f2d64f507p-16, -0x1.8d6c3ec0f4917p-18, -0x1.bbdfd13a15576p-20,
    0x1.045cb72fa01dfp-19, -0x1.3c67dccabb9efp-21, -0x1.67c6104390961p-25,
    0x1.4cf3724fdaf26p-24, -0x1.161e0b5e9e60cp-26}},
};

/// erfinv(x) = x (s + P(1 / sqrt(s))), where s = sqrt(w)
inline constexpr Polynomial erfcinv_tail = {
  // 5 terms on [0.3131, 0.5], within 0.23 * 2^-24.
  .for_float32 = {0.375, {
    -0x1.0a4e0ap-3, -0x1.496932p-2, 0x1.1b313p-1, 0x1.a2776p-1, -0x1.bc4a24p-1}},
  // 16 terms on [0.1914, 0.4082], within 0.15 * 2^-53.
  .for_float64 = {0.3125, {
    -0x1.ba47321524cbcp-4, -0x1.858f2d77ab7e3p-2, 0x1.85515fe46f6bep-2, 0x1.080bfdb43b2f5p+0,
    -0x1.dd9592770b502p-1, 0x1.75b1cc66be8bfp-1, -0x1.44442f85d7d69p+1, 0x1.8c815ca8a2443p+1,
    -0x1.3becdf18ef2e7p+2, 0x1.da0ac3b2ac0bp+3, -0x1.f310bb426821p+4, 0x1.1517f680ef06fp+6,
    -0x1.5510d1fcf3271p+7, 0x1.37de5fc25d0e1p+8, -0x1.3ba13f391f866p+10, 0x1.88a7027f13ba3p+12}},
};

/// x exp(x^2) erfc(x) = 1 / sqrt(pi) + z P(z), where z = 1 / x^2
inline constexpr Polynomial erfcx_tail = {
  // 3 terms on [0, 0.01], within 0.0091 * 2^-24.
  .for_float32 = {0, {
    -0x1.20dd4cp-2, 0x1.b0e92ap-2, -0x1.fb6bap-1}},
  // 8 terms on [0, 0.01], within 0.0032 * 2^-53.
  .for_float64 = {0, {
    -0x1.20dd750429b48p-2, 0x1.b14c2f8620e14p-2, -0x1.0ecf9d9360bdep+0, 0x1.d9eb3173ac50ap+1,
    -0x1.0a8f483bcd6ebp+4, 0x1.6daa6bbc14c2fp+6, -0x1.1e4f0d3eca5bap+9, 0x1.861e3f09b12b2p+11}},
};

/// lgamma(2 + r) = r digamma(2) + r^2 P(r)
inline constexpr Polynomial lgamma = {
  // 8 terms on [-0.5, 0.5], within 0.065 * 2^-24.
  .for_float32 = {0, {
    0x1.4a34ccp-2, -0x1.13dfecp-4, 0x1.513472p-6, -0x1.e4283p-8, 0x1.799724p-9, -0x1.3439a2p-10,
    0x1.28dc3p-11, -0x1.1ff71ep-12}},
  // 17 terms on [-0.5, 0.5], within 0.12 * 2^-53.
  .for_float64 = {0, {
    0x1.4a34cc4a60fa8p-2, -0x1.13e001a557592p-4, 0x1.51322ac7d6e9cp-6, -0x1.e404fc21ca823p-8,
    0x1.7add6eb040c46p-9, -0x1.38ac5c02f70a4p-10, 0x1.0b36ae74c83bap-11, -0x1.d3fd67e777f74p-13,
    0x1.a1282d12cd00ep-14, -0x1.78d94c2b35717p-15, 0x1.57fd60bb67668p-16, -0x1.3d4713536773p-17,
    0x1.26e3ee8452271p-18, -0x1.093384c82a784p-19, 0x1.e2464f695e408p-21,
    -0x1.372ac6c268a29p-21, 0x1.414a26b90448ep-22}},
};

/// lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x
inline constexpr Polynomial stirling = {
  // 3 terms on [0, 0.08163], within 0.02 * 2^-24.
  .for_float32 = {0, {
    0x1.55554ep-4, -0x1.6bb78cp-9, 0x1.7961d6p-11}},
  // 10 terms on [0, 0.08163], within 0.016 * 2^-53.
  .for_float64 = {0, {
    0x1.555555555554cp-4, -0x1.6c16c16bd0b88p-9, 0x1.a01a006c941e9p-11, -0x1.3812e5bb5c3e4p-11,
    0x1.b92623bfa8eefp-11, -0x1.f2e2574e8e02bp-10, 0x1.88bffeb36622ep-8, -0x1.5d5c44a6259afp-6,
    0x1.03e9e302f9cc1p-4, -0x1.a2df4881d31e1p-4}},
};

/// sin(pi x) / pi = x + x^3 P(x^2)
inline constexpr Polynomial sin_pi = {
  // 4 terms on [0, 0.25], within 0.11 * 2^-24.
  .for_float32 = {0, {
    -0x1.a51a5ap+0, 0x1.9f993cp-1, -0x1.8607dp-3, 0x1.95019ap-6}},
  // 8 terms on [0, 0.25], within 0.0031 * 2^-53.
  .for_float64 = {0, {
    -0x1.a51a6625307d3p+0, 0x1.9f9cb402bc429p-1, -0x1.86a8e4720a1ddp-3, 0x1.ac6805cc89ba8p-6,
    -0x1.33816997c68ep-9, 0x1.3746a189065acp-13, -0x1.d3e6a5445adep-18, 0x1.07438fbc8b26cp-22}},
};

/// digamma(root + d) = d digamma'(root) + d^2 P(d)
inline constexpr Polynomial digamma = {
  // 10 terms on [-0.462, 0.539], within 0.071 * 2^-24.
  .for_float32 = {0, {
    -0x1.c563b8p-2, 0x1.08b40ep-2, -0x1.4fbef2p-3, 0x1.b9b7a8p-4, -0x1.2830b2p-4, 0x1.8e1c4cp-5,
    -0x1.061b9ap-5, 0x1.7ee2fcp-6, -0x1.508c82p-6, 0x1.6a8b76p-7}},
  // 21 terms on [-0.462, 0.539], within 0.14 * 2^-53.
  .for_float64 = {0, {
    -0x1.c563b54aa1a2ap-2, 0x1.08b4294d5037cp-2, -0x1.4fc1317259a2ap-3, 0x1.b9a5b63711727p-4,
    -0x1.27baba24cc138p-4, 0x1.8fce02b019e21p-5, -0x1.0fa7eca8b39cp-5, 0x1.723d68e83af4dp-6,
    -0x1.f970262f99e93p-7, 0x1.595599b876f84p-7, -0x1.d82cbaf38e709p-8, 0x1.42e7eca88800ep-8,
    -0x1.b95d3a8246f2p-9, 0x1.2da6035018c88p-9, -0x1.a0dbe31e4a66cp-10, 0x1.20dc1258cc29fp-10,
    -0x1.6d89d861dbd61p-11, 0x1.b839bd1d37ee7p-12, -0x1.a4d583a2d4984p-12,
    0x1.a5f97c0b29536p-12, -0x1.72184c398ee7dp-13}},
};

/// digamma(x) = log(x) - 1 / 2x + z P(z), where z = 1 / x^2
inline constexpr Polynomial digamma_tail = {
  // 3 terms on [0, 0.1111], within 0.065 * 2^-24.
  .for_float32 = {0, {
    -0x1.555492p-4, 0x1.0fb38cp-7, -0x1.abf06ep-9}},
  // 11 terms on [0, 0.1111], within 0.065 * 2^-53.
  .for_float64 = {0, {
    -0x1.55555555551c4p-4, 0x1.1111110d333bap-7, -0x1.04103b27a121ep-8, 0x1.110ed3e405c2cp-8,
    -0x1.effaa7ea86926p-8, 0x1.54daa01cccaadp-6, -0x1.36ed44eece322p-4, 0x1.3894b39401943p-2,
    -0x1.15316926eda9ap+0, 0x1.570656b7fc63fp+1, -0x1.9fcc55fa7a164p+1}},
};

/// pi x cot(pi x) = (1 - 4x^2) (1 + x^2 P(x^2))
inline constexpr Polynomial cot_pi = {
  // 6 terms on [0, 0.25], within 0.25 * 2^-24.
  .for_float32 = {0, {
    0x1.6b95eep-1, 0x1.5a313cp-1, 0x1.52e694p-1, 0x1.7dbe58p-1, 0x1.de535ep-3, 0x1.be5beap+0}},
  // 14 terms on [0, 0.25], within 0.09 * 2^-53.
  .for_float64 = {0, {
    0x1.6b96676b3e04dp-1, 0x1.5a0d12fb0b1ffp-1, 0x1.5671eab77280fp-1, 0x1.559ad14bffbfap-1,
    0x1.55665e75b8558p-1, 0x1.555d8c4e4d21ap-1, 0x1.551591177c2e3p-1, 0x1.5841cd9968125p-1,
    0x1.3d5e0f92a9305p-1, 0x1.e11d8003b7b2dp-1, -0x1.cc6337836d6cp-2, 0x1.dffb799b1289dp+1,
    -0x1.2912d0b24075p+2, 0x1.549973584eac8p+2}},
};

/// i0(x) = 1 + x^2 P(x^2)
inline constexpr Polynomial i0 = {
  // 10 terms on [0, 81], within 0.066 * 2^-24.
  .for_float32 = {0, {
    0x1.fffffep-3, 0x1.00001p-6, 0x1.c71b28p-12, 0x1.c728c4p-18, 0x1.230562p-24, 0x1.047048p-31,
    0x1.46b25ep-39, 0x1.86e564p-47, 0x1.f0a1b4p-57, 0x1.74bc5ep-63}},
  // 16 terms on [0, 81], within 0.0071 * 2^-53.
  .for_float64 = {0, {
    0x1p-2, 0x1.0000000000001p-6, 0x1.c71c71c71c6d7p-12, 0x1.c71c71c71ce76p-18,
    0x1.23456789a5276p-24, 0x1.02e85c090e983p-31, 0x1.522a43eb8c612p-39, 0x1.522a44a51f76p-47,
    0x1.0b312aa49bafbp-55, 0x1.56020ce438fdbp-64, 0x1.69c4426209851p-73, 0x1.41d089d2b8ac6p-82,
    0x1.e448f9d0eb166p-92, 0x1.4af8eabc26b7p-101, 0x1.1e7cb5a545df6p-111, 0x1.342f19f93157bp-120}},
};

/// sqrt(x) exp(-x) i0(x) = 1 / sqrt(2 pi) + u P(u), where u = 1 / (2x + 2)
inline constexpr Polynomial i0_tail = {
  // 5 terms on [0.0006667, 0.05], within 0.18 * 2^-24.
  .for_float32 = {0, {
    0x1.988802p-4, 0x1.3e3846p-2, 0x1.283272p+0, 0x1.a68b32p+0, 0x1.bfaf76p+5}},
  // 20 terms on [0.0006667, 0.05], within 0.23 * 2^-53.
  .for_float64 = {0, {
    0x1.9884533d43055p-4, 0x1.3f27610ad232ap-2, 0x1.14dda995811c6p+0, 0x1.10d3fc7d0420dp+2,
    0x1.354446b8b9eb7p+4, 0x1.020c4d48f9a08p+7, -0x1.0d7c48acef375p+12, 0x1.4ea5df8d9a01fp+19,
    -0x1.092cb5e9496b2p+26, 0x1.40b6fa290aec1p+32, -0x1.293b94f472eadp+38,
    0x1.a9306cd7c2b3fp+43, -0x1.d5b61a555073bp+48, 0x1.8eb7ba0907331p+53,
    -0x1.0103d69913b33p+58, 0x1.ece4acbf13f72p+61, -0x1.53a4df4e3727bp+65,
    0x1.3d39952b88af3p+68, -0x1.6702f5aca2ed8p+70, 0x1.7352d037f6497p+71}},
};

/// 2 Phi(-x) = 2^(x (P(x) - 11x / 16))
inline constexpr Polynomial gelu = {
  // 16 terms on [0, 14.5], within 0.59 * 2^-24.
  .for_float32 = {6.201171875, {
    -0x1.62a2ap-1, 0x1.0d63eep-7, -0x1.0ff5dcp-8, 0x1.b97d9cp-12, -0x1.6577eep-15,
    0x1.1bc24p-18, -0x1.b65192p-22, 0x1.48c64cp-25, -0x1.b19bfp-29, 0x1.73a7e4p-33,
    -0x1.90a6bcp-37, 0x1.b08c04p-39, -0x1.5c1252p-43, -0x1.48c2d8p-44, 0x1.9923e4p-47,
    -0x1.1931fap-51}},
};

/// 2 Phi(-x) = 2^(x P(x))
inline constexpr Polynomial fast_gelu = {
  // 6 terms on [0, 14.5], within 50 * 2^-24.
  .for_float32 = {0, {
    -0x1.26afd2p+0, -0x1.d5f912p-2, -0x1.b45412p-5, 0x1.076af4p-7, -0x1.93262cp-11,
    0x1.1de56cp-15}},
};

/// 2^x = 1 + x P(x)
inline constexpr Polynomial exp2_for_halves = {
  // 4 terms on [-0.5001, 0.5001], within 47 * 2^-24.
  .for_float32 = {0, {
    0x1.62e12ap-1, 0x1.ec036ap-3, 0x1.c9fd3ap-5, 0x1.3a0728p-7}},
};

/// erfinv(x) = x (s + P(s)), where s = sqrt(w)
inline constexpr Polynomial erfinv_far_tail = {
  // 18 terms on [4, 6.01], within 0.34 * 2^-53.
  .for_float64 = {5, {
    -0x1.336445ca500a9p-3, 0x1.51868fdd0884cp-7, -0x1.22ea5df0da1a8p-13, -0x1.c2f36aa37e71p-13,
    0x1.3ebf4ec91db95p-14, -0x1.4a348f41fe35cp-16, 0x1.2fbd1d6270ed2p-18,
    -0x1.0a90a3b60432ap-20, 0x1.ebcec75a6f292p-23, -0x1.221db433c1eb6p-24,
    0x1.f45bddd733b81p-26, -0x1.06562ebf0abbcp-26, 0x1.069b99df5c58p-27, -0x1.dafdb75d9a199p-29,
    0x1.99ddd210cd4a3p-30, -0x1.ea40e84bfba23p-32, -0x1.94bcd32a8b74bp-36, 0x1.896a275fc8657p-35}},
};

}  // namespace fusewise::ops::fits
