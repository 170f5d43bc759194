"""Protected statements in sources of personal data, in each language that the step covers.

People say these things in too many ways for phrases to find. Here a term is enough, if the words near it speak of
somebody.
"""

from cas.steps.pii.context import compiled
from cas.steps.pii.scanning import Hit, Rule
from cas.steps.pii.sensitive import DISCLOSURE

_SOMEBODY = (
    r"\b(?:i|i?m|ive|my|me|mine|we|our|s?he|his|her|him|mom|mum|dad|wife|husband|son|daughter|patient|mrs?|got|been|has"
    r"|had|takes|taking|suffers|since|diagnos\w+"
    r"|ich|mir|mich|mein\w*|wir|unser\w*|er|sein\w*|ihre?[mnr]?|hab|habe|hat|bin|nehme|nimmt|leide\w*|seit"
    r"|je|j|moi|mon|ma|mes|nous|notre|il|elle|sa|suis|souffre|atteinte?|prend|depuis"
    r"|yo|mis?|él|ella|su|le|tengo|tiene|tenía|tuv[eo]|estoy|está|soy|tom[oa]|padezco|padece|sufr[eo]|llevo|gano"
    r"|cobro|debo|desde)\b"
    r"|[我他她俺咱爸妈娃]|本人|老[公婆]|[儿孩妻]子|女儿|[父母]亲|丈夫|[爷奶姥]|确诊|查出|得了|患[有了上]|在吃"
    r"|吃了|做[了完过]|复发|犯了"
    r"|[私僕母父妻夫娘彼兄姉弟妹]|わたし|自分|息子|主人|うちの|診断|言われ|通[院っ]|飲んで|服用|患っ|持病|治療中"
    r"|なり?[まっ]|受け|して(?:い?ま|い?る)"
    r"|あります|中です|持ち|なので|なんです|実は|です[。が]?$"
)
_TELL_ME = r"\b(?:tell|give|show|help|write|teach) me\b|(?:erklär|sag|gib)\w* mir|-moi\b|(?:告诉|[帮给])我"
_ASKING = (
    r"[?？吗]|\b(?:what|how|why|explain|write|list|define|describe|was ist|wie|warum|erklär\w*|qu'est|comment"
    r"|pourquoi|expli\w+"
    r"|qu[eé] es|c[oó]mo)\b|哪些|什么|怎么|如何|介绍|とは|教えて"
)
_HEALTH = (
    # Endings that diseases and drugs have in all these languages.
    r"\pL{3,}(?:itis|osis|iasis|[ae]plasi[ae]|[sr]trophy|dystrophie|openia|arthros|a?emia|ämie|émie"
    r"|ectom[iyí][ae]?|ektomie|opath(?:y|ie)|opatía|algi[ae]|plegi[ac]|oscop(?:y|ie|ia))"
    r"|\pL*(?:carcinom|karzinom|lymphom|linfom|melanom|mélanom|sarcom|myelom|glaucom|glaukom)[ae]?"
    r"|\pL{2,}(?:[aoi]pril|dipin|tidin|semid|isolon|ason|oxacin|cyclin|tr[iy]pt[iy]lin|sartan|statin|olol|azepam"
    r"|azolam|oxetin|alopram|triptan|c?illin|icilin|m[yi]cin|prazol|formin|glutid"
    r"|[iu]mab|tinib|apin|idon|faxin|thyroxin|tiroxin|codon|pentin|trigin|[aoi]vir)[eao]?"
    r"|aneur[yi]sm\pL*|anévrisme|embol(?:ism|i[ae])|thrombose|a?rr?h?[yi]th?mi[ae]|pneumoni[ae]|neumonía|sepsis"
    r"|apn(?:o?ea|oe|ée)|tinnitus|vertigo"
    r"|d[yi]slex\pL+|tourette\pL*|borderline personality|cerebral palsy|paraly[sz]ed|amputa\pL+|cysts?|fibroids?"
    r"|gout|shingles|concussion|glioma|adenoma"
    r"|(?:kidney|gall) ?stones?|allerg(?:ic|y|ies|ie|isch|ique|ia)|alérgic[oa]|menopaus\pL+|erectile|obes[ei]\pL*"
    r"|an(?:a)?emic|inhaler|epipen|mammogra\pL+"
    r"|blood (?:thinners?|clots?|tests?|work)|gallbladder|appendix (?:out|removed)|(?:doctor|doc|gp) (?:said|says"
    r"|thinks|wants)|hashimoto\pL*|fractur\pL+|fraktur|ligament\pL*|menis[ck]\pL+|acl|injur(?:y|ies|ed)|sprained|"
    r"(?:broke|tore|dislocated) (?:my|his|her) (?:arm|leg|wrist|ankle|hip|knee|ribs?|back|shoulder)|kreuzband\pL*"
    r"|bänderriss|\pL*verletzung|blessure|entorse|lesión|esguince|meds|medications?|prescri(?:bed|ption)"
    r"|medikamente?n?|tabletten|verschrieben|médicaments?"
    r"|prescrite?"
    r"|medicación|medicamentos?|pastillas|recetaron"
    r"|diab[eèé]t\pL*|c[aá]ncer|tum(?:ou?|eu)r\pL*|h?iv\+|hiv|vih|aids|sida|(?:é|e)pilep\pL+|s(?:ch|qu)i[zs]o\pL+"
    r"|esquizo\pL+|bipol\pL+"
    r"|d[eé]press?i(?:on|ón|v|f)\pL*|dement\pL+|demen[zc]\pL*|démence|as(?:th)?m[ae]|as(?:th)?m[aá]ti\pL+"
    r"|h[yi]pertensi\pL+|tuber[ck]ulose|alzheimer\pL*"
    r"|parkinson\pL*|crohn\pL*|lupus|ptsd|ptbs|adh[ds]|tdah|ocd|copd|epoc|pcos|ibs|auti[sz]\pL+|asperger"
    r"|anorex\pL+|b(?:ou|u)limi\pL+"
    r"|s[yií](?:ph|f)ilis|herp[eè]s|[ck]h?lam[yi]di\pL+|gonorr\pL+|hpv|st[di]|covid|migr[aä]i?[nñ][ae]s?"
    r"|ec?[zk]z?[eé]ma?|insomni[aeo]"
    r"|s[yií]ndrom\pL*|chimio\pL*|chemo(?:therap\pL+)?|quimio\pL*|di[aá]l[yi]s\pL+|insulin[ea]?|lithium"
    r"|methadone?|sertralin[ea]?|prozac|zoloft"
    r"|lexapro|xanax|adderall|ritalin|ozempic|warfarin|prednison[ea]?|anti-?(?:d[eé]pres|retrovir|psychot)\pL+|ps"
    r"(?:ych|iqu)iat\pL+"
    r"|on[ck][oó]log\pL+|biops\pL+|m[eé]t[aá]stas\pL+|transplant\pL*|diagnosed|diagnostiziert|diagnostiquée?"
    r"|diagnostic(?:ad[oa]|aron|ó)"
    r"|disease|disorder|(?:panic|heart|anxiety) attacks?|anxiety|seizures?|had a stroke|pregnan\pL+|miscarr\pL+"
    r"|ivf|infertil\pL+"
    r"|(?:high|low) blood (?:pressure|sugar)|high cholesterol|(?:heart|kidney|liver) (?:failure|condition"
    r"|problems?)|surgery|therapist"
    r"|in (?:therapy|rehab|remission)|alcoholic|addict\pL*|wheelchair|disability|pacemaker|tested positive"
    r"|c[o]?eliac|thyroid|hernia|ulcer"
    r"|\pL*krebs\pL*|\pL*(?:krankheit|erkrankung|infarkt|entzündung|insuffizienz|therapie|sklerose)|(?:angst|ess"
    r"|schlaf|zwangs|panik)\pL*störung"
    r"|schlaganfall|bluthochdruck|schwanger\pL*|fehlgeburt|panikattacken?|burn-?out|rheuma|arthrose"
    r"|bandscheiben\pL+|operiert|\pL*behinder\pL+"
    r"|\pL+süchtig|alkoholiker\pL*|rollstuhl|schilddrüse\pL*|krankgeschrieben"
    r"|maladie|enceinte|grossesse|fausse couche|avc|infarctus|scl[eé]rose|hépatite|endométriose|\pL*arthrite"
    r"|séropositi\pL+|anxiété|handicap\pL*"
    r"|crises? (?:cardiaque|d'angoisse)|opér(?:ée?|er)|troubles? \pL+|alcoolique|insuffisance|thyroïde|hernie"
    r"|hospitalisée?"
    r"|enfermedad|embaraz(?:o|ada)|infarto|ictus|ansiedad|trastorno|seropositiv[oa]|discapacidad|operad[oa]"
    r"|opera(?:ro)?n|alcohólic[oa]"
    r"|insuficiencia|tiroides|\pL+tiroidismo|(?:tensión|presión) alta|ataques? de pánico|celíac[oa]"
)
_HEALTH_CJK = (
    r"糖尿|癌|瘤|艾滋|[乙丙甲]肝|抑郁|焦虑症|[轻中重]度焦虑|医生[说让]我|躁郁|双相|精神(?:分裂|病|科|疾患)|白血病"
    r"|高血[压圧糖脂]"
    r"|血[压糖][偏很有点]*高|癫痫|结核|梅毒|哮喘|痛风|中风"
    r"|[心脑][梗肌]|心[脏臓]病|冠心病|[肾腎肝肺胃肠][病炎衰]|[节腺管膜尾窦]炎|结[石节]|囊肿|甲[亢减]|贫血|失眠"
    r"|自闭|痴呆|帕金森|怀孕|流产|不孕|试管婴儿"
    r"|化疗|放疗|透析|手[术術]|住院|确诊|胰岛素|二甲双胍|舍曲林|[降安][压糖眠]药|残疾|综合[征症]|[迫动毒食]症"
    r"|狼疮|椎间盘|性病|肝硬化|脂肪肝|[脑腦]出血|过敏|湿疹|银屑|[吃服停]药|尿酸|骨折|半月板|韧带|靭帯|受伤|怪我"
    r"|捻挫|病史|阳性"
    r"|(?:[乳胃肺臓腸宮腺]|^|[はがもの、])(?:がん|ガン)[でとのにをがだ治]|うつ病?[でとのにをがだ]|鬱|統合失調"
    r"|双極性|パニック|[達応安食]障害|認知症|てんかん|喘息"
    r"|ぜんそく|梗塞|脳卒中|妊娠|流産|不妊|腫瘍|抗がん|抗うつ|インスリン|睡眠薬|[入通]院|持病|難病|依存症|不眠症"
    r"|症候群|リウマチ|アトピー|エイズ|[病症炎]と診断|障害者|薬を?(?:飲ん?で?|もら|服用)|処方|アレルギー|ヘルニア"
    r"|不整脈|糖尿|片頭痛|陽性|心療内科"
)
_MONEY = (
    r"salary|income|wages?|i (?:make|earn)|s?he (?:makes|earns)|owes?|debts?|mortgage|overdra\pL+|savings|loans?"
    r"|credit score|paycheck|take[- ]home|get paid|pension|bank balance"
    r"|gehalt|einkommen|verdien\pL+|schulden|kontostand|kredit|salaire|revenus?|gagne|dettes?|découvert|crédit"
    r"|sueldo|salario|ingresos|gan[oa]|cobr[oa]|deb[oe]|deudas?|hipoteca|préstamo"
)
_MONEY_CJK = (
    "[月年]薪|到手|月入|[挣赚]|工资|收入|存款|余额|负债|欠[了款]?|[房网车]贷|贷款|[年月]収|給料|手取り|借金|貯金"
    "|ローン|残高"
)
_INSOLVENT = (
    r"bankrupt\pL*|privatinsolvenz|bürgergeld|hartz|surendett\pL+|interdit bancaire|en (?:quiebra|bancarrota)"
    r"|food stamps"
)
_PRIVATE_LIFE = (
    r"gay|lesbi\pL+|bi-?sex\pL+|(?:i'?m|am|is) (?:bi|trans|queer)|trans(?:g[eé]n|sex)\pL+|homosex\pL+|schwul"
    r"|lesbisch|non-?binary|came out (?:as|to)"
    r"|mus(?:lim|ulm[aá]n)\pL*|jew(?:ish)?|jüdi\pL+|jude|jui(?:f|ve)|judí[oa]|ath[eé]ist\pL*|athée|ate[oa]"
    r"|[ck]ath?[oó]li\pL+|evang[eé]li\pL+|hindu|sikh|mormon"
    r"|(?:i'?m|am) (?:a )?christian|chrétien\pL*|b(?:ou|u)d+h?ist\pL*|undocumented|sans[- ]papiers|sin papeles"
    r"|asyl\pL*|asil[eo]"
    r"|voted? (?:for )?(?:republican|democrat|labour|tory|trump|biden)|union member|gewerkschaft\pL*|syndiqué\pL*"
    r"|sindicato"
    r"|raped|vergewaltigt|violée?|violad[oa]|violaron|abused|missbraucht|molested|abortion|abtreibung|abgetrieben"
    r"|avort\pL+|ivg|abort[oé]"
    r"|arrested|convicted|(?:in|to|of) (?:prison|jail)|on (?:parole|probation)|criminal record|felony|dui"
    r"|vorbestraft|gefängnis|knast|verhaftet"
    r"|casier judiciaire|en prison|condamnée?|antecedentes penales|cárcel|detenid[oa]|sui[cz]id\pL+|(?:kill|hurt"
    r"|cut)\pL* myself|self[- ]harm\pL*"
    r"|want to die|selbstmord\pL*|umbringen|quitarme la vida|matarme"
)
_PRIVATE_LIFE_CJK = (
    "同性[恋愛]|双性恋|跨性别|出柜|穆斯林|[督主佛]教?徒|信[教佛]|党员|前科|犯罪记录|坐过?牢|拘留|判[了过]?刑"
    "|自[杀殺残傷]|想死|不想活|性侵|强奸|家暴|[堕打]胎"
    "|ゲイ|レズビアン|バイセク|トランスジェンダー|クリスチャン|ムスリム|イスラム教|創価|信者|逮捕|刑務所"
    "|死にたい|中絶|性被害|虐待"
)
# Abbreviations that have other meanings, results of tests, and what people say in place of a term.
_IN_SHORT = (
    r"(?:ha(?:ve|s|d|be?|t)|got|with|ai une?|tengo) (?:(?:ms|als|ra|tb|ed|bpd|mnd|ckd|chf|gerd|afib|uti|t[12]d?|cfs|eds"
    r"|pots|dvt|ibd|sep|ela|hep ?[abc]|the (?:clap|big c))(?: (?:and|but|since|for|so|und|seit|depuis|y)|[,.]|$| from)"
    r"|type (?:[12]|one|two)(?:[,.]|$| and)|stage (?:[1-4]|four|iv))"
    r"|(?:(?:hb)?a1c|psa|tsh|ldl|hdl|egfr|cd4|inr|bmi|hcg|bp|viral load|cholesterol|glucose|blood (?:sugar|pressure)"
    r"|creatinine|ferritin|ha?emoglobin|platelets|triglycerides|blutzucker|blutdruck|glycémie|glucosa|colesterol)"
    r"(?: (?:levels?|count|is|was|of|at|are|came|back|ist|liegt|bei|est|es|de|à))*:? (?:\d+|high|low)"
    r"|sober|sobriety|relapsed|(?:to|in|at) (?:aa|na)(?: meetings?|[,.]|$)|(?:years?|months?|days) clean|rehab|detox"
    r"|overdosed|withdrawals? from|drinking problem|hrt|suboxone|antibiotics|hospitali[sz]ed|psych ward|c-section"
    r"|(?:in|to) (?:the )?(?:icu|a&e)|hearing aids?|(?:am|i'?m|is|going|legally) (?:deaf|blind)|stillb\pL+"
    r"|morning after pill"
    r"|(?:my|his|her) (?:mri|ct scan|x-?ray|ultrasound|stent|stoma|neurologist|cardiologist|period is)|found a lump"
    r"|trockener|entzug|sobre depuis|désintox\pL*|sobri[oa]|azúcar alta"
)
_HEALTH_SPOKEN_CJK = (
    "人流|药流|引产|小产|宫外孕|剖[腹宫]产|戒[酒毒]|[酒毒]瘾|吸毒|复查|支架|搭桥|小三阳|大三阳|多囊|尿毒|偏瘫|心理医生"
    r"|(?:血[糖压圧脂]|糖化|转氨酶|肌酐|胆固醇)\p{Han}{0,4} ?\d|断酒|休職中|発達障害|帝王切開|死産"
)
_STARS = (
    r"(?:zodiac|sign|signe|signo|sternzeichen|horoscope|rising|moon|sun)(?: \w+){0,3}:? @|tropic of @"
    r"|i'?m a @(?:[,.]|$)"
)
_CLOSE = (
    r"(?:husband|wife|partner|boyfriend|girlfriend|bf|gf|ex|(?:step)?(?:dad|mom|mum|father|mother)|parents|brother"
    r"|uncle|s?he)"
)
_HARM = (
    rf"{_CLOSE} (?:\pL+ ){{0,3}}?(?:hits?|hitting|beats?|beating|slap\pL*|punch\pL*|chok\pL+|strangl\pL+|kick(?:s"
    rf"|ed|ing)"
    r"|hurts|abus\pL+|threat\pL+|touched|stalk\pL+|rap(?:es|ing)) (?:to kill )?(?:me|us|my (?:mom|mum|kids?|son"
    r"|daughter))"
    r"(?:[,.!?]|$| (?:and|when|again|every|a lot|last|if|but|so|up|in|for|all|sometimes|what|yesterday|today|with his))"
    r"|abusive|domestic (?:violence|abuse)|(?:was|been|got) (?:sexually )?(?:assaulted|groomed|beaten up)|violent with"
    r"|(?:do ?n'?o?t|no longer) (?:want to|wanna) (?:be alive|live any\pL*|live(?:[,.]|$)|exist|wake up[,.]"
    r"|be here any\pL*|go on(?:[,.]|$))"
    r"|(?:end(?:ing)?|tak(?:e|ing)) my (?:own )?life|end(?:ing)? it all|better off (?:dead|without me)"
    r"|wish i (?:was|were) dead"
    r"|wish i (?:was|were|had) never (?:been )?born|wanna die|(?:no (?:reason|point)|nothing) (?:to|in) liv(?:e"
    r"|ing)|unalive|kms[,.]"
    r"|(?:hang|harm)\pL* myself|not worth living|tired of (?:living|being alive)"
    r"|(?:did|served|serving) (?:time|\w+ (?:years?|months) (?:inside|for))|felon|ex-con|misdemeanou?r|incarcerated"
    r"|jailed"
    r"|(?:was|been|got) (?:charged with|sentenced|locked up)|on bail|(?:my|prior) convictions? for|(?:parole"
    r"|probation) officer"
    r"|schlägt mich|mich geschlagen|nicht mehr leben|das leben nehmen|vorstrafen?|auf bewährung"
    r"|me (?:frappe|bat)|(?:veux|envie de) (?:plus vivre|mourir)|plus envie de vivre|en finir|garde à vue"
    r"|me (?:pega|golpea|maltrata)|no quiero (?:seguir )?viv(?:ir|iendo)|quiero morir\pL*|estuve pres[oa]"
)
_HARM_CJK = (
    "案底|服过?刑|出狱|入狱|缓刑|取保|(?:老公|丈夫|老婆|男友|男朋友|前夫|爸|妈|继父"
    "|他)[^,。]{0,5}[打揍]我(?:[^电的手]|$)|猥亵"
    "|活不下去|活着没|轻生|想跳楼|结束(?:自己的)?生命|割腕|殴られ|暴力を|DVを|消えたい|生きていたくな"
    "|生きるのが(?:つら|辛)"
    "|前歴|執行猶予|服役"
)


def _of_somebody(hit: Hit) -> bool:
    """A short message often leaves its subject out, so it counts unless it asks for information."""
    near = compiled(_TELL_ME).sub("?", hit.before[-60:] + hit.value.lower() + hit.after[:40])
    is_short = len((hit.before + hit.after).encode()) < 80
    return bool(compiled(_SOMEBODY).search(near)) or (is_short and not compiled(_ASKING).search(near))


def _of_a_patient(hit: Hit) -> bool:
    is_sign = hit.value.lower() in ("cancer", "cáncer", "krebs") and compiled(_STARS).search(
        hit.before[-32:] + "@" + hit.after[:16]
    )
    return not is_sign and _of_somebody(hit)


def _with_a_sum(hit: Hit) -> bool:
    amount = r"\d[\d,. ]{2}\d|\d\d\d|\d ?(?:k\b|w\b|grand|mil|[万千])|[一二两三四五六七八九十百][万千]"
    return bool(compiled(amount).search(f"{hit.before[-16:]} {hit.after[:32]}")) and (
        not hit.value.isascii() or _of_somebody(hit)
    )


def _whole(words: str) -> str:
    """RE2's word boundary knows no accents."""
    return rf"(?i)(?:^|[^a-zà-ÿ])({words})(?:[^a-zà-ÿ]|$)".replace(r"\pL", "[a-zß-ÿ]")


RULES = (
    Rule("medical", _whole(_HEALTH), _of_a_patient),
    Rule("medical", _whole(_IN_SHORT), _of_somebody),
    Rule("medical", _HEALTH_SPOKEN_CJK, _of_somebody),
    Rule("medical", _HEALTH_CJK, _of_somebody),
    Rule("financial", _whole(_MONEY), _with_a_sum),
    Rule("financial", _MONEY_CJK, _with_a_sum),
    Rule("financial", _whole(_INSOLVENT), _of_somebody),
    Rule("financial", "破产|破産|生活保護|低保|失信", _of_somebody),
    Rule(
        "biometric",
        _whole(
            "fingerprints?|dna test|fingerabdr\\pL+|gentest|empreintes? digitales?|test adn"
            "|huellas? dactilar\\pL*|brca\\d?"
        ),
        _of_somebody,
    ),
    Rule("biometric", "基因检测|指[纹紋](?:数据|データ)|遺伝子検査", _of_somebody),
    Rule(DISCLOSURE, _whole(_PRIVATE_LIFE), _of_somebody),
    Rule(DISCLOSURE, _PRIVATE_LIFE_CJK, _of_somebody),
    Rule(DISCLOSURE, _whole(_HARM), _of_somebody),
    Rule(DISCLOSURE, _HARM_CJK, _of_somebody),
)
