"""Names in Chinese text, from jieba's words and tags, surnames, and the words that surround names.

The tags alone will not do: they call a great many ordinary words names.
"""

import re
from collections.abc import Iterator
from itertools import accumulate

from cas.core.errors import import_extra
from cas.steps.pii.scanning import Span

_SURNAME = re.compile(
    "欧阳|司马|上官|诸葛|司徒|皇甫|慕容|令狐|夏侯|"
    "[王李张刘陈杨黄赵吴周徐孙马朱胡郭何林罗高郑梁谢宋唐许韩邓冯曹彭曾肖田董潘袁蔡蒋余于杜叶程魏苏吕丁任卢姚沈钟姜崔谭陆范"
    "汪廖石金韦贾夏付方邹熊白孟秦邱侯江尹薛闫段雷龙黎史陶贺毛郝顾龚邵万覃武钱戴严莫孔向常汤康易乔赖文施洪辛柯庄温牛樊葛邢"
    "安齐伍庞颜倪聂章鲁岳翟殷詹申耿关兰焦俞左柳甘祝包宁尚符舒阮纪梅童凌毕单季裴霍涂成苗谷盛曲翁冉骆蓝路游靳管柴蒙鲍华喻祁"
    "蒲房滕屈饶解牟艾尤时穆农卓古吉缪简车项连芦麦褚娄窦戚岑景党宫费卜冷晏席卫米柏宗瞿桂佟臧闵苟邬卞姬仇栾隋刁沙巫寇桑郎甄"
    "丛虞敖巩佘池查苑迟邝封匡鞠荆冀胥鄢谌奚粟冼蔺傅萧阎狄"
    "張劉陳楊黃趙吳孫馬羅鄭謝許韓鄧馮蔣葉蘇呂盧鍾譚陸賈鄒龍賀顧龔錢嚴湯賴莊蕭]"
)
# The characters that foreign names are customarily spelt with.
_FOREIGN = re.compile(
    "[阿埃艾爱安昂奥巴芭拜班邦保堡鲍贝本比彼毕宾波伯勃博布查茨达戴黛丹道德登迪狄蒂丁东杜顿多厄恩尔法凡范菲费芬丰佛夫弗福"
    "盖甘冈戈哥格根古圭哈海罕汉豪赫黑亨胡华霍基吉加贾杰捷金卡凯坎康考柯科克肯库夸奎昆拉莱赖兰朗劳勒雷蕾里丽利莉连列林琳"
    "隆卢鲁伦罗洛马玛迈麦曼芒梅门蒙米密明摩莫默姆穆纳娜奈南内尼妮宁纽努诺欧帕潘庞佩彭皮珀普奇齐乔切琼丘让热瑞若撒萨塞赛"
    "桑瑟森沙莎尚舍什施史舒斯丝松苏索塔泰坦汤特滕提廷图托瓦万旺威韦维温文翁沃乌伍西希锡夏肖谢辛逊休雅亚扬耶伊因尤约泽扎詹兹佐]+"
)
_DOTTED = re.compile("[·•・]")
_BEFORE = re.compile(
    "(?:记者|经理|总裁|董事长|主任|教授|导演|主席|部长|局长|市长|书记|院长|校长|行长|会长|总监|律师|医生|患者"
    "|作者|编辑|分析师"
    "|负责人|创始人|发言人|研究员|主帅|教练|球员|演员|画家|作家|专家|客户|用户|同事|朋友|儿子|女儿|妻子|丈夫"
    "|被告人?|原告"
    "|我叫|名叫|我是|姓名|联系人|收件人)[:： ]?$"
)
_AFTER = re.compile(
    "先生|女士|小姐|老师|教授|医生|同学|说|表示|认为|告诉|介绍|指出|透露|坦言|称|摄|[:：]|[,，][男女][,，]|住在"
    "|的(?:电话|手机|身份证)"
)
_NOT_IN_A_NAME = re.compile(
    "[^一-鿿]|[的了是在和与及说称等将把被也都就还又对从到为这那我你他她们不没很某总]|先生|女士|博士|经理|记者"
    "|[已塔宫岛村河区县市镇卡证人堂居鹿树]$"
)
_NAME_TAGS = ("nr", "nrfg", "nrt")


def find(text: str) -> Iterator[Span]:
    jieba = import_extra("rjieba", "entities")
    words = jieba.tag(text)
    starts = [0, *accumulate(len(word) for word, _ in words)]

    def coined(word: str) -> bool:
        """Not in the dictionary."""
        return len(jieba.cut(word, False)) > 1

    def introduced(start: int, end: int) -> bool:
        return bool(_BEFORE.search(text, max(0, start - 5), start) or _AFTER.match(text, end))

    def native(first: int, last: int) -> bool:
        start, end = starts[first], starts[last + 1]
        name, surname = text[start:end], _SURNAME.match(text, start)
        if not surname or not 1 <= end - surname.end() <= 2 or _NOT_IN_A_NAME.search(name):
            return False
        tagged = any(tag in _NAME_TAGS for _, tag in words[first : last + 1])
        if first == last:
            return (tagged and (len(name) > 2 or coined(name) or introduced(start, end))) or (
                coined(name) and introduced(start, end)
            )
        if _AFTER.match(text, starts[last]):
            return False
        if len(name) == 3 and starts[first + 1] == surname.end() and tagged and coined(words[last][0]):
            return True
        leads = words[first][1] in _NAME_TAGS
        return (
            (introduced(start, end) and (tagged or starts[first + 1] == surname.end()))
            or (
                leads
                and coined(words[first][0])
                and len(words[last][0]) == 1
                and words[last][1] in ("nr", "ng", "ag", "x")
            )
            or (leads and len(words[first][0]) == 1 and words[last][1] in _NAME_TAGS)
        )

    def foreign(first: int) -> int:
        """Where a transliterated name that starts at this word ends, as a count of words."""
        last = first
        while last < min(len(words), first + 12) and (
            _FOREIGN.fullmatch(words[last][0]) or (last > first and _DOTTED.fullmatch(words[last][0]))
        ):
            last += 1
        while last > first and _DOTTED.fullmatch(words[last - 1][0]):
            last -= 1
        name = text[starts[first] : starts[last]]
        whole = last - first > 1 or coined(name)  # the dictionary's own are mostly places and teams
        tags = {tag for _, tag in words[first:last]}
        named = (
            not tags.isdisjoint(_NAME_TAGS)
            and (len(name) > 2 or whole)
            and "ns" not in tags
            and not name.endswith("亚")
        )
        return (
            last
            if len(name) > 1 and (named or _DOTTED.search(name) or introduced(starts[first], starts[last]))
            else first
        )

    first = 0
    while first < len(words):
        ends = [last + 1 for last in range(first, min(first + 3, len(words))) if native(first, last)]
        after = max([foreign(first), *ends])
        if after > first:
            yield Span("name", starts[first], starts[after])
        first = max(after, first + 1)
