#include "base/json/json.h"

#include <cmath>

#include "support/errors.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

TEST(Json, KeepsKeyOrderAndTheLastDuplicate) {
  EXPECT_EQ(dump_json(parse_json(R"({"b": 1, "a": [true, null], "b": 3})", "x"), -1),
            R"({"b":3,"a":[true,null]})");
}

TEST(Json, PythonLiteralsSurviveARewrite) {
  const std::string text = R"({"a":NaN,"b":[Infinity,-Infinity],"c":"NaN \" Infinity"})";
  const JsonView json = JsonView::parse(text, "x");
  EXPECT_TRUE(std::isnan(json.at("a").number()));
  EXPECT_EQ(json.at("c").string(), "NaN \" Infinity");
  EXPECT_EQ(dump_json(json.value(), -1), text);
}

TEST(Json, NoStringIsTakenForANumber) {
  const std::string text = R"(["\u0001NaN","\u0001-Infinity",{"\u0001NaN":"\u0000\u009b"}])";
  EXPECT_EQ(JsonView::parse(text, "x").items()[0].string(), "\x01NaN");
  EXPECT_EQ(dump_json(parse_json(text, "x"), -1), text);
}

TEST(Json, NumbersAreExact) {
  const std::string text = "[18446744073709551615,-9223372036854775808,9007199254740993,1.0,-0.0,5e-324]";
  EXPECT_EQ(dump_json(parse_json(text, "x"), -1), text);
  EXPECT_EQ(parse_json("1000000000000000019884624838656", "x").get<double>(), 1e30);
  EXPECT_EQ(parse_json("2.2250738585072011e-308", "x").get<double>(), 2.2250738585072011e-308);
  EXPECT_EQ(parse_json("1.00000000000000011102230246251565404236316680908203126", "x").get<double>(),
            1 + 0x1p-52);
  EXPECT_EQ(parse_json("1e-400", "x").get<double>(), 0);
}

TEST(Json, IsIndentedAsTheLibraryIndentsIt) {
  const Json json = parse_json(R"({"a": [1, {"b": [], "c": {}}, "é\n"], "d": null})", "x");
  for (const int indent : {-1, 0, 2}) EXPECT_EQ(dump_json(json, indent), json.dump(indent));
}

TEST(Json, ErrorsNameTheFileAndTheKey) {
  const JsonView json = JsonView::parse(R"({"rope": {"factors": [1, "two"]}, "size": -4})", "config.json");
  EXPECT_THAT([&] { json.at("rope").at("factors").items()[1].number(); },
              fails_with("config.json", "\"rope.factors[1]\" should be a number, but is \"two\""));
  EXPECT_THAT([&] { json.at("rope").at("theta"); }, fails_with("\"rope\" has no \"theta\""));
  EXPECT_THAT([&] { json.at("size").count(); }, fails_with("zero or more"));
}

TEST(Json, NullCountsAsAbsentAndWholeFloatsAsIntegers) {
  const JsonView json = JsonView::parse(R"({"window": null, "size": 4096.0})", "x");
  EXPECT_EQ(json.count_or("window", 7), 7);
  EXPECT_EQ(json.at("size").count(), 4096);
}

TEST(Json, RefusesBrokenText) {
  EXPECT_THAT([] { JsonView::parse("{\"a\": 1,\n}", "a.json"); },
              fails_with("a.json", "not valid JSON", "line 2"));
  for (const char* text : {"", "Inf", "-NaN", "NaN.5", "1.8e308", "1e999", "01", "[1] 2", R"("\udc00")",
                           R"("\ud800")", "\"\xE9\"", "{\"\xE9\": 1}", "\"a\tb\""}) {
    EXPECT_THAT([&] { JsonView::parse(text, "a.json"); }, fails_with("not valid JSON")) << text;
  }
  EXPECT_THAT([] { JsonView::parse(std::string(100000, '['), "a.json"); }, fails_with("nested"));
  EXPECT_THAT([] { JsonView::parse("version https://git-lfs.github.com/spec/v1", "a"); },
              fails_with("git lfs pull"));
}

TEST(Json, ReadsFilesAsWindowsSavesThem) {
  using namespace std::string_literals;
  const TempFolder folder;
  for (const std::string& bytes :
       {"\xEF\xBB\xBF\"\xF0\x9F\x99\x82\"\r\n"s, "\xFF\xFE\"\0\x3D\xD8\x42\xDE\"\0"s,
        "\xFE\xFF\0\"\xD8\x3D\xDE\x42\0\""s}) {
    write_text(folder / "a.json", bytes);
    EXPECT_EQ(JsonView::read(folder / "a.json").string(), "🙂");
  }
}

}  // namespace
}  // namespace bitfold::test
